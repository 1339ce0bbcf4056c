package dev.cairn.s3.internal;

import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.util.Objects;
import software.amazon.awssdk.core.ResponseInputStream;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.services.s3.model.GetObjectResponse;

/**
 * A response's body, which names its object when it breaks, and does not drain when closed early.
 */
final class ObjectStream extends InputStream {
  private final ResponseInputStream<GetObjectResponse> body;
  private final String place;
  private long unread;

  ObjectStream(ResponseInputStream<GetObjectResponse> body, String place) {
    this.body = body;
    this.place = place;
    this.unread = Objects.requireNonNullElse(body.response().contentLength(), 0L);
  }

  @Override
  public int read() throws IOException {
    byte[] one = new byte[1];
    return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
  }

  @Override
  public int read(byte[] bytes, int offset, int length) throws IOException {
    try {
      int count = body.read(bytes, offset, length);
      if (count < 0 && unread > 0) {
        throw new EOFException(unread + " bytes were still to come");
      }
      unread -= Math.max(0, count);
      return count;
    } catch (IOException | SdkException e) {
      throw new IOException("The download of " + place + " broke: " + e.getMessage(), e);
    }
  }

  @Override
  public void close() throws IOException {
    if (unread > 0) {
      body.abort();
    } else {
      body.close();
    }
  }
}
