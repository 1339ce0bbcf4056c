package dev.cairn.djl.internal.state;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import dev.cairn.Ranks;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TorchScriptModule;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/** Writes a model as a directory that needs no Cairn to be opened. */
public final class ModelExport {
  private interface Content {
    void writeTo(Path directory) throws IOException;
  }

  private ModelExport() {}

  public static void forDjl(Model model, Path directory) throws IOException {
    Block block = blockOf(model);
    if (!model.getName().matches("[^/\\\\\\p{Cntrl}]+")) {
      throw new IllegalArgumentException(
          "DJL names the files after the model, and '" + model.getName() + "' cannot name a file");
    }
    Engine engine = model.getNDManager().getEngine();
    publish(
        directory,
        staged -> {
          if (TorchScriptModule.isTorchScript(block)) {
            TorchScriptModule.write(block, engine, staged.resolve(model.getName() + ".pt"));
          } else {
            saveParameters(model, staged);
          }
          Properties serving = new Properties();
          serving.putAll(model.getProperties());
          serving.put("engine", engine.getEngineName());
          serving.put("option.modelName", model.getName());
          try (OutputStream out = Files.newOutputStream(staged.resolve("serving.properties"))) {
            serving.store(out, null);
          }
        });
  }

  /** Saves through a stand-in, because saving moves a model's directory of artifacts. */
  private static void saveParameters(Model model, Path directory) throws IOException {
    try (Model standIn =
        model
            .getNDManager()
            .getEngine()
            .newModel(model.getName(), model.getNDManager().getDevice())) {
      standIn.setBlock(model.getBlock());
      standIn.setDataType(model.getDataType());
      model.getProperties().forEach(standIn::setProperty);
      standIn.save(directory, model.getName());
    }
    // DJL numbers the file by the property "Epoch", and does not find one with five digits.
    try (Stream<Path> files = Files.list(directory)) {
      Files.move(
          files.findAny().orElseThrow(), directory.resolve(model.getName() + "-0000.params"));
    }
  }

  public static void forPyTorch(Model model, Path directory, UnaryOperator<String> rename)
      throws IOException {
    Block block = blockOf(model);
    try (NDManager scope = model.getNDManager().newSubManager();
        ModelState state = new ModelState(block, scope)) {
      List<LiveTensor> own = new ArrayList<>(state.tensors(scope));
      TorchNames names = new TorchNames(block);
      names.batchCounts.forEach(name -> own.add(LiveTensor.of(name, scope.create(0L))));
      Map<String, LiveTensor> renamed = new LinkedHashMap<>();
      for (LiveTensor tensor : own) {
        String name = rename.apply(names.apply(tensor.name()));
        if (renamed.put(name, LiveTensor.of(name, tensor.array())) != null) {
          throw new IllegalArgumentException(
              tensor.name() + " and another tensor would both be named " + name);
        }
      }
      LiveLayout layout = new LiveLayout(Ranks.single(), Long.MAX_VALUE);
      layout.add(ModelState.FAMILY, List.copyOf(renamed.values()));
      publish(directory, staged -> layout.writeTo(staged, LiveLayout.Content.live(scope)));
    }
  }

  private static Block blockOf(Model model) {
    Block block = model.getBlock();
    if (block == null
        || !block.getParameters().values().stream().allMatch(Parameter::isInitialized)) {
      throw new IllegalArgumentException(
          "The model " + model.getName() + " has no weights. Train or load it first");
    }
    return block;
  }

  /** Writes beside the directory and then renames, so that a server never finds half a model. */
  private static void publish(Path directory, Content content) throws IOException {
    Path target = directory.toAbsolutePath().normalize();
    if (Files.exists(target, LinkOption.NOFOLLOW_LINKS)
        && !(Files.isDirectory(target, LinkOption.NOFOLLOW_LINKS) && filesIn(target).isEmpty())) {
      throw new FileAlreadyExistsException(
          directory.toString(), null, "an export needs a new or empty directory");
    }
    Path parent = requireNonNull(target.getParent());
    Path staged = Files.createDirectories(parent.resolve(".cairn-tmp-" + UUID.randomUUID()));
    try {
      content.writeTo(staged);
      for (Path file : filesIn(staged)) {
        try (FileChannel written = FileChannel.open(file, StandardOpenOption.WRITE)) {
          written.force(true);
        }
      }
      LocalFiles.syncDirectory(staged);
      Files.move(staged, target, StandardCopyOption.ATOMIC_MOVE);
      LocalFiles.syncDirectory(parent);
    } finally {
      if (Files.exists(staged)) {
        for (Path file : filesIn(staged)) {
          Files.delete(file);
        }
        Files.delete(staged);
      }
    }
  }

  private static List<Path> filesIn(Path directory) throws IOException {
    try (Stream<Path> files = Files.list(directory)) {
      return files.toList();
    }
  }
}
