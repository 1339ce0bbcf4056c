package dev.cairn;

import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;

/**
 * A checkpoint that is being written. Files go in through a directory, through streams, or both.
 * None of it is visible until the commit, and all of it is discarded otherwise.
 *
 * <p>A draft is thread-safe, so several files can be written at once. A name is a relative path
 * with {@code /} between its segments. One that could not come back intact on every backend and
 * system is refused with an exception that quotes it.
 *
 * <p>After the commit or the discard, every method but {@link #storageId} throws {@link
 * IllegalStateException}. A bad or repeated name, and a label or metric beyond the limits, is an
 * {@link IllegalArgumentException}.
 *
 * <pre>{@code
 * run.save(step, draft -> draft.write("state.bin", bytes).metric("loss", 0.25));
 * }</pre>
 */
public sealed interface Draft permits StoreScope, OpenDraft, Rehearsal {
  /** Returns the id that the checkpoint will have. */
  String storageId();

  /**
   * Returns a directory, empty at first, whose contents are stored at the commit. On a filesystem
   * it is their final place, so nothing is copied; on an object store it is a staging directory. A
   * link to a file is stored as that file's content, and other links and special files are refused.
   * So is a file that is still open for writing, where the system can tell. So are PyTorch DCP's
   * files without their {@code .metadata}, or without a file that it names.
   */
  Path path() throws IOException;

  /**
   * Opens a new file as a stream, which is checksummed as it passes and needs no local disk. It
   * must be closed before the commit. If a write or the close fails, so does the commit, and so it
   * does if the file is changed through {@link #path} afterwards.
   */
  WritableByteChannel newChannel(String name) throws IOException;

  /**
   * Opens a new file of a known size, which lets an object store plan its parts. Closing the
   * channel at any other size fails.
   */
  WritableByteChannel newChannel(String name, long size) throws IOException;

  /**
   * Opens a new file of a known size that has a checksum for every {@code blockSize} bytes, instead
   * of every 4 MiB. A read fetches whole blocks, so smaller ones suit a file of which readers want
   * parts. Each block takes about 12 bytes of the manifest, which is limited to 64 MiB.
   *
   * @param blockSize from 4 KiB to 16 MiB
   */
  WritableByteChannel newChannel(String name, long size, int blockSize) throws IOException;

  /** Writes a whole file. */
  Draft write(String name, byte[] content) throws IOException;

  /**
   * Copies in all that an existing directory holds, by the rules of {@link #path}. Each file keeps
   * its permissions, less those that the umask takes.
   */
  Draft addAll(Path directory) throws IOException;

  /**
   * Takes a file over from a committed checkpoint of the same store, without sending its bytes: by
   * a copy on the server, or by a hard link. A backend that has neither reads and writes the file.
   * The new checkpoint is whole by itself, and damage is never taken over.
   *
   * <p>Hard links share any later damage. A run therefore keeps two copies of such a file, and its
   * saves link to them in turn, so that a resume can still fall back. A {@link StoreScope} always
   * links.
   *
   * <p>After one of the three exceptions below the name is still free, so the file can be written
   * instead. After any other, the commit may fail too.
   *
   * @throws CheckpointNotFoundException if there is no such checkpoint
   * @throws NoSuchFileException if it has no such file
   * @throws CorruptCheckpointException if the file is damaged
   */
  Draft reuse(String storageId, String name) throws IOException;

  /** Sets a label. Keys that start with {@code cairn.} are reserved. */
  Draft label(String key, String value);

  /** Sets a metric, which may be NaN or infinite. */
  Draft metric(String name, double value);

  /** Names the framework that wrote the files. */
  Draft framework(String framework);

  /** Names the format of the files. */
  Draft format(String format);

  /**
   * Marks the checkpoint as one whose weights are not finite. Retention then spares the newest
   * checkpoint without that mark, and never counts this one among the best. In a sharded save, one
   * rank's mark is enough. A NaN in a model's safetensors files sets the mark by itself. Files
   * count as a model's unless their names say otherwise, as {@code optimizer}, {@code scheduler}
   * and {@code rng} do. If some have {@code model} or {@code adapter} in their paths, or are called
   * {@code weights}, only those count. Infinities do not count, because masks hold them, and nor
   * does a tensor without dimensions.
   */
  Draft markDiverged();
}
