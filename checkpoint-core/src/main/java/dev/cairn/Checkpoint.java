package dev.cairn;

import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.read.DirectoryRestore;
import dev.cairn.internal.read.Hold;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.read.ReadersDirectory;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Predicate;

/**
 * A committed checkpoint, open for reading. It is thread-safe and holds no resources.
 *
 * <p>Every method checks sizes and checksums. Damage is a {@link CorruptCheckpointException} that
 * names the file. A checkpoint that is deleted meanwhile gives {@link CheckpointNotFoundException}.
 * Retention spares it during a restore, and during {@link StorageManager#read}. A name that is not
 * among the files gives {@link NoSuchFileException}.
 *
 * <pre>{@code
 * Checkpoint checkpoint = storage.checkpoint("baseline");
 * byte[] config = checkpoint.readAllBytes("config.json");
 * checkpoint.restoreTo(Path.of("weights"), name -> name.endsWith(".safetensors"));
 * }</pre>
 */
public final class Checkpoint {
  private final OpenCheckpoint open;

  /** A run that resumes needs no lease, since it is the one that would delete. */
  private final boolean resuming;

  Checkpoint(OpenCheckpoint open) {
    this(open, false);
  }

  private Checkpoint(OpenCheckpoint open, boolean resuming) {
    this.open = open;
    this.resuming = resuming;
  }

  /** Returns the metadata, as it was when the checkpoint was opened. */
  public StorageMetadata metadata() {
    return open.metadata();
  }

  /**
   * Returns the size of the blocks in which a file is verified, and so fetched. For a file of
   * several blocks it is usually 4 MiB.
   */
  public int blockSize(String name) throws NoSuchFileException {
    return open.file(name).blockSize();
  }

  /** Streams a file. No byte is handed out before it is verified, and no local disk is used. */
  public ReadableByteChannel newChannel(String name) throws IOException {
    return newChannel(name, 0, open.file(name).size());
  }

  /**
   * Streams part of a file, fetching only the {@linkplain #blockSize blocks} that the range
   * touches.
   *
   * @throws IndexOutOfBoundsException if the range is not inside the file
   */
  public ReadableByteChannel newChannel(String name, long offset, long length) throws IOException {
    return open.newChannel(open.file(name), offset, length);
  }

  /**
   * Returns the whole of a small file.
   *
   * @throws IOException if it is too large for an array
   */
  public byte[] readAllBytes(String name) throws IOException {
    long size = open.file(name).size();
    if (size > Integer.MAX_VALUE - 8) {
      throw new IOException(name + " in " + this + " is too large for an array. Stream it instead");
    }
    byte[] bytes = new byte[(int) size];
    read(name, 0, List.of(ByteBuffer.wrap(bytes)));
    return bytes;
  }

  /**
   * Fills buffers, one after the other, with a file's bytes from an offset on. This is the fastest
   * way to read: blocks arrive in parallel and are checked where they land. So if it throws, the
   * buffers hold unverified bytes. Their positions do not move.
   *
   * @throws IndexOutOfBoundsException if the buffers have room for more than the rest of the file
   */
  public void read(String name, long offset, List<ByteBuffer> buffers) throws IOException {
    Interrupts.run(() -> open.read(open.file(name), offset, buffers));
  }

  /** Reads everything. The exception's message has a line for each damaged file. */
  public void verify() throws IOException {
    verify(name -> true);
  }

  /** Reads the files whose names match, as {@link #verify()} does. */
  public void verify(Predicate<String> include) throws IOException {
    Interrupts.run(() -> open.verify(include));
  }

  /**
   * Verifies all files and presents them as a directory.
   *
   * @throws IOException if the files can be neither linked nor staged. No staged copy is left.
   */
  public RestoreScope restorePath() throws IOException {
    return restorePath(name -> true);
  }

  /** Verifies the files whose names match, and presents them as a directory. */
  public RestoreScope restorePath(Predicate<String> include) throws IOException {
    return held(() -> new RestoreScope(metadata(), ReadersDirectory.of(open, include)));
  }

  /**
   * Copies all files into a directory, which is created if need be and may hold other things. A
   * file gets its name only when all are verified, and a failure leaves the directory as it was.
   *
   * @throws FileAlreadyExistsException if a file would be overwritten
   */
  public void restoreTo(Path directory) throws IOException {
    restoreTo(directory, name -> true);
  }

  /** Copies the files whose names match, as {@link #restoreTo(Path)} does. */
  public void restoreTo(Path directory, Predicate<String> include) throws IOException {
    restore(directory, include, false);
  }

  /**
   * Copies the files whose names match, as {@link #restoreTo(Path)} does, but skips those that the
   * directory has already. So it can be repeated after a kill at any moment.
   *
   * @throws FileAlreadyExistsException if a file is there with other content
   */
  public void restoreMissingTo(Path directory, Predicate<String> include) throws IOException {
    restore(directory, include, true);
  }

  private void restore(Path directory, Predicate<String> include, boolean onlyMissing)
      throws IOException {
    held(
        () -> {
          new DirectoryRestore(open, include).copyTo(directory.toAbsolutePath(), onlyMissing);
          return directory;
        });
  }

  <T> T held(Io.Call<T> reading) throws IOException {
    return Interrupts.during(resuming ? reading : () -> Hold.during(open, reading));
  }

  static <T> Io.Mapping<OpenCheckpoint, T> resuming(Run.Loader<T> loader) {
    return open -> loader.load(new Checkpoint(open, true));
  }

  static <T> Io.Mapping<OpenCheckpoint, T> loading(Run.Loader<T> loader) {
    return open -> loader.load(new Checkpoint(open));
  }

  OpenCheckpoint open() {
    return open;
  }

  /** Returns the checkpoint's URI. */
  @Override
  public String toString() {
    return open.toString();
  }
}
