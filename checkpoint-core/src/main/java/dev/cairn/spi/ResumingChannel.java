package dev.cairn.spi;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ReadableByteChannel;
import org.jspecify.annotations.Nullable;

/** A download that asks again for the rest when its connection breaks. */
final class ResumingChannel implements ReadableByteChannel {
  private static final ThreadLocal<byte[]> RELAY =
      ThreadLocal.withInitial(() -> new byte[64 << 10]);

  private final Transfers.Download download;
  private final Retries retries;
  private @Nullable InputStream in;
  private long position;
  private long remaining;
  private boolean open = true;

  ResumingChannel(Transfers.Download download, long offset, long length, Retries retries)
      throws IOException {
    this.download = download;
    this.retries = retries;
    this.position = offset;
    this.remaining = length;
    this.in = download.open(offset, length);
  }

  @Override
  public int read(ByteBuffer target) throws IOException {
    if (!open) {
      throw new ClosedChannelException();
    }
    Retries.Series series = retries.new Series();
    while (in != null && remaining > 0) {
      long start = retries.now();
      try {
        return transfer(in, target);
      } catch (IOException e) {
        if (!download.isTransient(e)) {
          throw e;
        }
        try {
          in.close();
        } catch (IOException broken) {
          e.addSuppressed(broken);
        }
        if (!series.again(start, false)) {
          throw e;
        }
        in = download.open(position, remaining);
      }
    }
    return -1;
  }

  private int transfer(InputStream source, ByteBuffer target) throws IOException {
    int most = (int) Math.min(target.remaining(), remaining);
    int count;
    if (target.hasArray()) {
      count = source.read(target.array(), target.arrayOffset() + target.position(), most);
      target.position(target.position() + Math.max(0, count));
    } else {
      byte[] relay = RELAY.get();
      count = source.read(relay, 0, Math.min(most, relay.length));
      target.put(relay, 0, Math.max(0, count));
    }
    position += Math.max(0, count);
    remaining -= Math.max(0, count);
    return count;
  }

  @Override
  public boolean isOpen() {
    return open;
  }

  @Override
  public void close() throws IOException {
    open = false;
    if (in != null) {
      in.close();
    }
  }
}
