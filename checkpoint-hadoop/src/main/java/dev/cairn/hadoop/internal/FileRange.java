package dev.cairn.hadoop.internal;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import org.apache.hadoop.fs.ByteBufferReadable;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;

/** One range of a file. Hadoop's stream goes on from another replica if one fails. */
final class FileRange implements ReadableByteChannel {
  private final Tree tree;
  private final String key;
  private final FSDataInputStream in;
  private final ReadableByteChannel copying;
  private final long end;
  private long position;

  FileRange(Tree tree, String key, FSDataInputStream in, long offset, long length) {
    this.tree = tree;
    this.key = key;
    this.in = in;
    this.copying = Channels.newChannel(in);
    this.position = offset;
    this.end = offset + Math.min(length, Long.MAX_VALUE - offset);
  }

  @Override
  public int read(ByteBuffer target) throws IOException {
    if (position == end) {
      return -1;
    }
    ByteBuffer room =
        target.slice(target.position(), (int) Math.min(target.remaining(), end - position));
    int count = tree.call("read", key, () -> fill(room));
    position += Math.max(0, count);
    target.position(target.position() + Math.max(0, count));
    return count;
  }

  private int fill(ByteBuffer room) throws IOException {
    try {
      if (in.getPos() != position) {
        in.seek(position);
      }
      return in.getWrappedStream() instanceof ByteBufferReadable
          ? in.read(room)
          : copying.read(room);
    } catch (IOException e) {
      FileStatus file =
          tree.status(tree.resolve(key))
              .orElseThrow(() -> new NoSuchFileException(tree.describe(key)));
      if (position >= file.getLen()) {
        return -1;
      }
      throw e;
    }
  }

  @Override
  public boolean isOpen() {
    return copying.isOpen();
  }

  @Override
  public void close() throws IOException {
    copying.close();
  }
}
