package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.Settings;
import java.io.BufferedOutputStream;
import java.io.Closeable;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import org.jspecify.annotations.Nullable;

/**
 * A TorchScript block, with its buffers (BatchNorm statistics, above all) in reach.
 *
 * <p>DJL hands out a module's parameters only. The one thing that holds the buffers is a dump of
 * the whole module, which holds code too, and a checkpoint must not. So the user's own module is
 * dumped, its buffers are declared as parameters, and it is loaded back under the same Java
 * objects. They are then ordinary named tensors, as in PyTorch's {@code state_dict}. Closing undoes
 * that.
 */
final class TorchScript implements Closeable {
  private static final Pattern DECLARATIONS =
      Pattern.compile(
          "(?m)^(class (\\w+)\\(Module\\):\\n  __parameters__ = \\[)(.*)(\\]\\n  __buffers__ = \\[)(.*)\\]$");

  /** Changes which of one class's quoted names are parameters and which are buffers. */
  private interface Redeclaration {
    void apply(String type, List<String> parameters, List<String> buffers);
  }

  private final Block block;
  private final NDManager manager;
  private final Map<String, List<String>> buffersByType = new HashMap<>();

  private TorchScript(Block block) {
    this.block = block;
    this.manager = Internals.get(block, block.getClass(), "manager");
  }

  static boolean isOne(Block block) {
    return block.getClass().getName().equals("ai.djl.pytorch.engine.PtSymbolBlock");
  }

  static TorchScript open(Block block) throws IOException {
    long bytes =
        block.getDirectParameters().values().stream()
            .mapToLong(p -> Tensor.bytes(p.getArray()))
            .sum();
    if (bytes >= Integer.MAX_VALUE) {
      throw new IllegalArgumentException(
          "The buffers of a TorchScript module above 2 GiB cannot be reached, because DJL cannot dump such a module");
    }
    TorchScript script = new TorchScript(block);
    script.redeclare(
        (type, parameters, buffers) -> {
          script.buffersByType.put(type, List.copyOf(buffers));
          parameters.addAll(buffers);
          buffers.clear();
        });
    return script;
  }

  /**
   * Returns the buffers as they are now. A forward pass may have replaced one since the last call.
   */
  Map<String, NDArray> buffers(NDManager scope) {
    Set<String> parameters = Set.copyOf(block.getDirectParameters().keys());
    Map<String, NDArray> buffers = new LinkedHashMap<>();
    for (NDArray array : tensors(scope)) {
      if (!parameters.contains(array.getName())) {
        buffers.put(array.getName(), array);
      }
    }
    return buffers;
  }

  private NDList tensors(NDManager scope) {
    return (NDList) call("moduleGetParams", block, scope);
  }

  private void redeclare(Redeclaration change) throws IOException {
    Path directory =
        Path.of(
            Settings.environment("CAIRN_STAGING_DIR").orElse(System.getProperty("java.io.tmpdir")));
    Path dump = Files.createTempFile(Files.createDirectories(directory), "cairn-module", ".pt");
    Path changed = dump.resolveSibling(dump.getFileName() + ".new");
    try {
      try (OutputStream out = Files.newOutputStream(dump)) {
        call("writeModule", block, out, false);
      }
      if (rewrite(dump, changed, change)) {
        replaceModule(changed);
      }
    } catch (IOException e) {
      throw new IOException(
          "Cannot reach the TorchScript module's buffers, which takes twice its size in "
              + directory
              + " (or in CAIRN_STAGING_DIR): "
              + LocalFiles.reason(e),
          e);
    } finally {
      Files.deleteIfExists(dump);
      Files.deleteIfExists(changed);
    }
    // DJL believes that a fresh module is in training mode, although it is not, until the first
    // evaluation. A resumed run would then differ from an unbroken one, so make the belief true.
    call("enableInferenceMode", block);
    Internals.set(block, block.getClass(), "isTrain", false);
  }

  private static boolean rewrite(Path from, Path to, Redeclaration change) throws IOException {
    try (ZipFile in = new ZipFile(from.toFile())) {
      Map<String, String> changed = new HashMap<>();
      for (ZipEntry entry : Collections.list(in.entries())) {
        if (entry.getName().contains("/code/") && entry.getName().endsWith(".py")) {
          String code = new String(in.getInputStream(entry).readAllBytes(), UTF_8);
          String rewritten =
              DECLARATIONS
                  .matcher(code)
                  .replaceAll(found -> redeclared(entry.getName(), found, change));
          if (!rewritten.equals(code)) {
            changed.put(entry.getName(), rewritten);
          }
        }
      }
      if (changed.isEmpty()) {
        return false;
      }
      try (ZipOutputStream out =
          new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(to)))) {
        out.setLevel(Deflater.NO_COMPRESSION);
        for (ZipEntry entry : Collections.list(in.entries())) {
          out.putNextEntry(new ZipEntry(entry.getName()));
          String code = changed.get(entry.getName());
          if (code != null) {
            out.write(code.getBytes(UTF_8));
          } else {
            in.getInputStream(entry).transferTo(out);
          }
        }
      }
      return true;
    }
  }

  /** Names only move between the two lines, so the offsets in the module's debug records hold. */
  private static String redeclared(String file, MatchResult found, Redeclaration change) {
    List<String> parameters = new ArrayList<>(Arrays.asList(found.group(3).split("(?<=\", )")));
    List<String> buffers = new ArrayList<>(Arrays.asList(found.group(5).split("(?<=\", )")));
    change.apply(file + ":" + found.group(2), parameters, buffers);
    return Matcher.quoteReplacement(
        found.group(1)
            + String.join("", parameters)
            + found.group(4)
            + String.join("", buffers)
            + "]");
  }

  /** The trainer holds the block and its arrays, so those stay, and what is behind them changes. */
  private void replaceModule(Path file) throws IOException {
    Object loaded = call("loadModule", manager, file, true, new String[0], new String[0], true);
    try (AutoCloseable replaced = (AutoCloseable) loaded;
        NDManager scope = manager.newSubManager()) {
      handle(block).set(handle(loaded).getAndSet(handle(block).get()));
      Map<String, Parameter> parameters = block.getDirectParameters().toMap();
      for (NDArray array : tensors(scope)) {
        Parameter parameter = parameters.get(array.getName());
        if (parameter != null) {
          parameter.getArray().intern(array);
          parameter.getArray().setRequiresGradient(parameter.requiresGradient());
        }
      }
    } catch (Exception e) {
      throw new IOException(e.toString(), e);
    }
  }

  private static AtomicReference<@Nullable Long> handle(Object block) {
    return Internals.get(block, block.getClass(), "handle");
  }

  private Object call(String method, Object... arguments) {
    return Internals.callPyTorch(manager.getEngine(), method, arguments);
  }

  @Override
  public void close() throws IOException {
    boolean changed =
        buffersByType.values().stream().flatMap(List::stream).anyMatch(name -> !name.isEmpty());
    if (changed && handle(block).get() != null) {
      redeclare(
          (type, parameters, buffers) -> {
            buffers.addAll(buffersByType.getOrDefault(type, List.of()));
            parameters.removeAll(buffers);
          });
    }
    buffersByType.clear();
  }
}
