package dev.cairn.hadoop.internal;

import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.util.EnumSet;
import java.util.UUID;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.io.IOUtils;

/**
 * A file that is written under a temporary name, synced, and then renamed. On HDFS a rename
 * replaces nothing, so it has one winner, and no reader meets a file whose writer has died.
 */
final class NewFile implements BlobWriter {
  static final String TEMPORARY = ".cairn-tmp-";

  private static final int PIECE_BYTES = 256 << 10;

  private final Tree tree;
  private final String key;
  private final Path target;
  private final Path temporary;
  private final FSDataOutputStream out;
  private byte[] piece = new byte[0];
  private boolean named;

  NewFile(Tree tree, String key) throws IOException {
    this(tree, key, FsPermission.getFileDefault());
  }

  /** Hadoop takes its own umask from the mode. */
  NewFile(Tree tree, String key, FsPermission mode) throws IOException {
    this.tree = tree;
    this.key = key;
    target = tree.resolve(key);
    temporary = new Path(target.getParent(), TEMPORARY + UUID.randomUUID());
    // This flag syncs every block as it ends. An hsync would cover only the last.
    out =
        tree.call(
            "write",
            key,
            () ->
                tree.files()
                    .create(
                        temporary,
                        mode,
                        EnumSet.of(CreateFlag.CREATE, CreateFlag.SYNC_BLOCK),
                        64 << 10,
                        tree.files().getDefaultReplication(temporary),
                        tree.files().getDefaultBlockSize(temporary),
                        null));
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    // A channel over the stream would hand it 8 KiB at a time.
    while (bytes.hasRemaining()) {
      int count = Math.min(bytes.remaining(), PIECE_BYTES);
      piece = count > piece.length ? new byte[count] : piece;
      bytes.get(piece, 0, count);
      tree.call(
          "write",
          key,
          () -> {
            out.write(piece, 0, count);
            return out;
          });
    }
  }

  @Override
  public void finish(int crc32c) throws IOException {
    seal();
    if (!name()) {
      throw new FileAlreadyExistsException(tree.describe(key));
    }
  }

  void seal() throws IOException {
    tree.call(
        "write",
        key,
        () -> {
          out.close();
          return out;
        });
  }

  /**
   * Returns false if the name is taken.
   *
   * @throws NoSuchFileException if a sweep has taken the temporary file
   */
  boolean name() throws IOException {
    return tree.call(
        "write",
        key,
        () -> {
          // A rename onto a directory would move the file into it.
          named = tree.status(target).isEmpty() && tree.files().rename(temporary, target);
          if (!named && tree.status(target).isEmpty()) {
            throw new NoSuchFileException(
                tree.describe(key), null, "it was removed while it was being written");
          }
          return named;
        });
  }

  boolean wasSwept() throws IOException {
    return tree.status(temporary).isEmpty();
  }

  @Override
  public void close() throws IOException {
    if (!named) {
      named = true;
      IOUtils.closeStream(out);
      tree.call(
          "delete",
          key,
          () -> {
            tree.remove(temporary);
            tree.prune(target.getParent());
            return temporary;
          });
    }
  }
}
