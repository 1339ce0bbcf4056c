package dev.cairn.spi;

import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/**
 * Named, write-once blobs under one root. A backend knows nothing of checkpoints: commit,
 * verification and deletion are built on these operations.
 *
 * <p>A key is a relative path with {@code /} between its segments. A prefix is empty, for the root,
 * or ends in {@code /}. Implementations are thread-safe, retry their own transient faults, and
 * never block for ever. A completed change must be visible to every later read and listing.
 *
 * <p>Only a blob that is really absent may be reported as absent. A missing bucket, a refusal or a
 * network fault is some other {@link IOException}, or a job would start again from nothing.
 *
 * <pre>{@code
 * StorageManager storage = StorageManager.of(new MyBackend(client, "exp-7"));
 * }</pre>
 */
public interface Backend extends Closeable {
  /** Returns the root's URI, without credentials or a trailing slash. */
  String location();

  /**
   * Starts a new blob. Its content is undefined until {@link BlobWriter#finish} returns.
   *
   * @param size the number of bytes that will be written, or -1 if unknown
   * @throws FileAlreadyExistsException here or from the writer, if the key is taken. A backend that
   *     cannot tell may replace the blob instead.
   */
  BlobWriter write(String key, long size) throws IOException;

  /**
   * Starts a new blob that has no permission beyond a mode, in a store whose blobs have modes. The
   * manifest records the mode in any case.
   */
  default BlobWriter write(String key, long size, Set<PosixFilePermission> mode)
      throws IOException {
    return write(key, size);
  }

  /**
   * Creates a small blob durably, unless the key is taken. Of racing callers, exactly one wins.
   *
   * @return false if the key is taken, even if by an earlier attempt of this same call
   * @throws WriteRefusedException if the blob certainly was not created and never will be
   * @throws IOException if the outcome is unknown
   */
  boolean createIfAbsent(String key, byte[] content) throws IOException;

  /**
   * Opens {@code length} bytes from {@code offset}. The channel ends early, or at once, only if the
   * blob does: a broken transfer is continued or thrown.
   *
   * @param length at least 1
   * @throws NoSuchFileException here or from the channel, if there is no such blob
   */
  ReadableByteChannel read(String key, long offset, long length) throws IOException;

  /**
   * Makes a new blob with the content of another, without sending the bytes. The copy is as durable
   * as a finished blob, and outlives its source. Where blobs have a {@link #localPath} it may be a
   * hard link.
   *
   * <p>Damage must not be handed on. Unless the store itself confirms the source's size and
   * checksum, call {@link CopySource#verify}, and let its exception pass with nothing made.
   *
   * @return false if nothing was made, because the store cannot or may not copy, or the source is
   *     gone. Cairn then reads and writes the bytes itself.
   * @throws FileAlreadyExistsException as {@link #write} does
   */
  default boolean copy(CopySource source, String key) throws IOException {
    return false;
  }

  /**
   * Returns the names directly under a prefix, without the prefix and in any order. A name that has
   * keys below it ends in {@code /}. An unknown prefix has no children.
   */
  List<String> children(String prefix) throws IOException;

  /**
   * Returns what {@link #children} does, but with no slash at the end of any name. A filesystem can
   * tell that without looking at each entry.
   */
  default List<String> names(String prefix) throws IOException {
    return children(prefix).stream()
        .map(name -> name.endsWith("/") ? name.substring(0, name.length() - 1) : name)
        .distinct()
        .toList();
  }

  /**
   * Returns every blob below a prefix, in any order. An empty directory, where the backend has such
   * a thing, is a blob whose key ends in {@code /}.
   */
  List<BlobInfo> walk(String prefix) throws IOException;

  /**
   * Returns the keys that start with a text, which need not end in a slash, in any order. With it,
   * Cairn looks at thousands of checkpoints in a few requests instead of one for each.
   *
   * @return nothing if there are more keys than the limit, or if this would be no faster than a
   *     listing of each directory
   */
  default Optional<List<String>> keys(String start, int limit) throws IOException {
    return Optional.empty();
  }

  /**
   * Removes blobs durably, in any order. Absent keys are ignored; any other failure is thrown.
   * Throw {@link java.nio.file.AccessDeniedException} if the store refuses, as under a retention
   * policy.
   */
  void delete(Collection<String> keys) throws IOException;

  /**
   * Makes the names of all finished blobs below a prefix durable. A filesystem syncs each directory
   * once here, rather than once for every file.
   */
  default void sync(String prefix) throws IOException {}

  /**
   * Returns the path of a key or prefix, existing or not, if blobs are ordinary files. Directory
   * scopes then work in place instead of through a staged copy.
   */
  default Optional<Path> localPath(String key) throws IOException {
    return Optional.empty();
  }

  /**
   * Returns the uploads under the root that hold storage, but were neither finished nor aborted.
   */
  default List<PendingUpload> pendingUploads() throws IOException {
    return List.of();
  }

  /**
   * Returns how many transfers are worth running at once. Small files go four times as wide, up to
   * 64, unless this is 1.
   */
  default int parallelism() {
    return 8;
  }

  /** Returns the KMS key that was chosen for this root's new blobs. A bucket's default is none. */
  default Optional<String> kmsKey() {
    return Optional.empty();
  }

  /**
   * Returns the KMS key that was chosen for a blob which {@link #createIfAbsent} made, if it is
   * still there. Cairn copies such a checkpoint only to a root that has a {@link #kmsKey()}.
   */
  default Optional<String> kmsKeyOf(String key) throws IOException {
    return Optional.empty();
  }

  /** Returns a sentence for each promise of this interface that this root is known not to keep. */
  default List<String> caveats() {
    return List.of();
  }

  /**
   * Returns a sentence for each setting of the store, such as versioning, by which deleted blobs
   * stay billed. It may make requests. Only a diagnosis calls it, after it has written and deleted
   * blobs.
   */
  default List<String> hiddenCosts() throws IOException {
    return List.of();
  }
}
