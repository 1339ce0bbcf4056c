package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;
import static dev.cairn.djl.internal.engine.ModuleDump.handle;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Settings;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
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
public final class TorchScriptModule implements Closeable {
  /** For each module that is changed now, what would change it back. */
  private static final Map<Block, TorchScriptArchive.Redeclaration> UNDO =
      Collections.synchronizedMap(new WeakHashMap<>());

  private final Block block;
  private final NDManager manager;
  private TorchScriptArchive.@Nullable Redeclaration undo;

  /** Reloads the module with its buffers declared as parameters. */
  public TorchScriptModule(Block block) throws IOException {
    if (ModuleDump.bytes(block) >= Integer.MAX_VALUE) {
      throw new IllegalArgumentException(
          "The buffers of a TorchScript module above 2 GiB cannot be reached, because DJL cannot dump such a module");
    }
    this.block = block;
    this.manager = readField(block, block.getClass(), "manager");
    Map<String, List<String>> buffersByType = new HashMap<>();
    redeclare(
        (type, parameters, buffers) -> {
          buffersByType.put(type, List.copyOf(buffers));
          parameters.addAll(buffers);
          buffers.clear();
        });
    if (buffersByType.values().stream().flatMap(List::stream).anyMatch(name -> !name.isEmpty())) {
      undo =
          (type, parameters, buffers) -> {
            buffers.addAll(buffersByType.getOrDefault(type, List.of()));
            parameters.removeAll(buffers);
          };
      UNDO.put(block, undo);
    }
  }

  public static boolean isTorchScript(Block block) {
    return block.getClass().getName().equals("ai.djl.pytorch.engine.PtSymbolBlock");
  }

  /**
   * Returns the buffers as they are now. A forward pass may have replaced one since the last call.
   */
  public Map<String, NDArray> buffers(NDManager scope) {
    Set<String> parameters = Set.copyOf(block.getDirectParameters().keys());
    Map<String, NDArray> buffers = new LinkedHashMap<>();
    for (NDArray array : tensors(scope)) {
      if (!parameters.contains(array.getName())) {
        buffers.put(array.getName(), array);
      }
    }
    return buffers;
  }

  /**
   * Returns, for each name of a tied parameter but the first, that first name. DJL gives each name
   * an array of its own, so this looks for a flag that changes under one when it is set on another.
   */
  public Map<String, String> ties() {
    Map<String, NDArray> arrays = new LinkedHashMap<>();
    block
        .getDirectParameters()
        .forEach(named -> arrays.put(named.getKey(), named.getValue().getArray()));
    arrays.values().removeIf(array -> !array.getDataType().isFloating());
    List<NDArray> trained = arrays.values().stream().filter(this::isFlagged).toList();
    Map<String, String> ties = new HashMap<>();
    try {
      trained.forEach(array -> flag(array, false));
      for (Map.Entry<String, NDArray> named : arrays.entrySet()) {
        if (isFlagged(named.getValue())) {
          flag(named.getValue(), false);
          arrays.entrySet().stream()
              .filter(other -> !isFlagged(other.getValue()))
              .findFirst()
              .ifPresent(first -> ties.put(named.getKey(), first.getKey()));
        }
        flag(named.getValue(), true);
      }
    } finally {
      arrays.values().forEach(array -> flag(array, false));
      trained.forEach(array -> flag(array, true));
    }
    return ties;
  }

  private boolean isFlagged(NDArray array) {
    return (Boolean) call("requiresGrad", array);
  }

  private void flag(NDArray array, boolean value) {
    call("attachGradient", array, value);
  }

  /** Writes a module that loads on any host, with its buffers declared as buffers. */
  public static void write(Block block, Engine engine, Path file) throws IOException {
    ModuleDump.write(block, engine, file);
    NDManager own = readField(block, block.getClass(), "manager");
    if (!own.getDevice().equals(Device.cpu()) || TensorMemory.isCopyForced()) {
      ModuleDump.moveToCpu(file, engine);
    }
    TorchScriptArchive.Redeclaration back = UNDO.get(block);
    Path changed = file.resolveSibling(file.getFileName() + ".new");
    if (back != null && TorchScriptArchive.rewrite(file, changed, back)) {
      Files.move(changed, file, StandardCopyOption.REPLACE_EXISTING);
    }
  }

  private NDList tensors(NDManager scope) {
    return (NDList) call("moduleGetParams", block, scope);
  }

  private void redeclare(TorchScriptArchive.Redeclaration change) throws IOException {
    String fallback = System.getProperty("java.io.tmpdir");
    Path directory = Path.of(Settings.environment("CAIRN_STAGING_DIR").orElse(fallback));
    Path dump = Files.createTempFile(Files.createDirectories(directory), "cairn-module", ".pt");
    Path changed = dump.resolveSibling(dump.getFileName() + ".new");
    try {
      ModuleDump.write(block, manager.getEngine(), dump);
      if (TorchScriptArchive.rewrite(dump, changed, change)) {
        replaceModule(changed);
      }
    } catch (IOException e) {
      throw new IOException(
          "Cannot reach the TorchScript module's buffers, which takes twice its size in %s (or in CAIRN_STAGING_DIR): %s"
              .formatted(directory, LocalFiles.reason(e)),
          e);
    } finally {
      Files.deleteIfExists(dump);
      Files.deleteIfExists(changed);
    }
    // DJL believes that a fresh module is in training mode, although it is not, until the first
    // evaluation. A resumed run would then differ from an unbroken one, so make the belief true.
    call("enableInferenceMode", block);
    writeField(block, block.getClass(), "isTrain", false);
  }

  /** The trainer holds the block and its arrays, so those stay, and what is behind them changes. */
  private void replaceModule(Path file) throws IOException {
    Block loaded = ModuleDump.load(file, manager);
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

  private Object call(String method, Object... arguments) {
    return callPyTorch(manager.getEngine(), method, arguments);
  }

  @Override
  public void close() throws IOException {
    if (undo != null && handle(block).get() != null) {
      redeclare(undo);
      UNDO.remove(block);
    }
    undo = null;
  }
}
