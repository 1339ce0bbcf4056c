package dev.cairn.sharedfs.internal;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.ReadableByteChannel;

/** A part of an open file. */
final class FileRange implements ReadableByteChannel {
  private final FileChannel file;
  private long position;
  private long remaining;

  FileRange(FileChannel file, long offset, long length) {
    this.file = file;
    this.position = offset;
    this.remaining = length;
  }

  @Override
  public int read(ByteBuffer target) throws IOException {
    if (remaining == 0) {
      return -1;
    }
    int wanted = (int) Math.min(target.remaining(), remaining);
    int count = file.read(target.slice(target.position(), wanted), position);
    if (count > 0) {
      target.position(target.position() + count);
      position += count;
      remaining -= count;
    }
    return count;
  }

  @Override
  public boolean isOpen() {
    return file.isOpen();
  }

  @Override
  public void close() throws IOException {
    file.close();
  }
}
