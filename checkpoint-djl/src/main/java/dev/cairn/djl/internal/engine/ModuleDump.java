package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.callNative;
import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/** Writes a TorchScript module as {@code torch.jit.save} does, and reads one back. */
public final class ModuleDump {
  /**
   * DJL's native code hands a dump over through a buffer, and for each piece copies all that has
   * come before or all that is left. Its own buffer has a fixed size, which takes quadratic time. A
   * fixed number of pieces takes linear time.
   */
  private static final int PIECES = 16;

  private static final int LEAST_PIECE_BYTES = 16 << 20;

  private ModuleDump() {}

  /** Returns the size of a module's parameters, which are most of its dump. */
  static long bytes(Block block) {
    return block.getDirectParameters().values().stream()
        .mapToLong(parameter -> LiveTensor.bytes(parameter.getArray()))
        .sum();
  }

  static void write(Block block, Engine engine, Path file) throws IOException {
    // A channel's stream would keep a direct buffer of a piece's size for as long as the thread
    // lives.
    try (OutputStream out = new FileOutputStream(file.toFile())) {
      write(block, engine, out);
    }
  }

  public static void write(Block block, Engine engine, OutputStream out) {
    long handle = requireNonNull(handle(block).get(), "The model is closed");
    byte[] piece = new byte[Math.toIntExact(Math.max(LEAST_PIECE_BYTES, bytes(block) / PIECES))];
    callNative(engine, "moduleWrite", handle, out, piece, false);
  }

  /** Loads a dump onto the manager's device, whichever device it came from. */
  static Block load(Path file, NDManager manager) {
    return (Block)
        callPyTorch(
            manager.getEngine(),
            "loadModule",
            manager,
            file,
            true,
            new String[0],
            new String[0],
            true);
  }

  /** A dump names the device of each tensor, and a host that lacks that device cannot load it. */
  public static void moveToCpu(Path file, Engine engine) throws IOException {
    try (NDManager cpu = engine.newBaseManager(Device.cpu())) {
      write(load(file, cpu), engine, file);
    }
  }

  static AtomicReference<@Nullable Long> handle(Block block) {
    return readField(block, block.getClass(), "handle");
  }
}
