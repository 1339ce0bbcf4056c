package dev.cairn.azure.internal;

import com.azure.core.http.HttpHeaderName;
import com.azure.core.http.HttpMethod;
import com.azure.core.http.HttpRequest;
import com.azure.core.http.HttpResponse;
import com.azure.storage.blob.specialized.BlockBlobClient;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;

/** One range of a blob. The SDK's own stream would buffer it in pieces, with a request for each. */
final class RangeStream extends InputStream {
  private final HttpResponse reply;
  private final InputStream body;
  private final String place;
  private long unread;

  private RangeStream(HttpResponse reply, String place) {
    this.reply = reply;
    // getBodyAsInputStreamSync would buffer, and lose what had come before a break.
    this.body = reply.getBodyAsBinaryData().toStream();
    this.place = place;
    this.unread = Long.parseLong(reply.getHeaderValue(HttpHeaderName.CONTENT_LENGTH));
  }

  /** Returns an empty stream if the blob ends before the offset. */
  static InputStream open(Container container, String key, long offset, long length)
      throws IOException {
    BlockBlobClient blob = container.blob(key);
    return container.call(
        "read",
        key,
        context -> {
          HttpRequest request =
              new HttpRequest(HttpMethod.GET, blob.getBlobUrl())
                  .setHeader(HttpHeaderName.RANGE, "bytes=" + offset + "-" + (offset + length - 1))
                  .setHeader(
                      HttpHeaderName.fromString("x-ms-version"),
                      blob.getServiceVersion().getVersion());
          // Without a length, the SDK signs the word "null".
          request.setHeader(HttpHeaderName.CONTENT_LENGTH, "0");
          HttpResponse reply = blob.getHttpPipeline().sendSync(request, context);
          if (reply.getStatusCode() == 206 || (reply.getStatusCode() == 200 && offset == 0)) {
            return new RangeStream(reply, container.describe(key));
          }
          try (reply) {
            if (reply.getStatusCode() == 416) {
              return InputStream.nullInputStream();
            }
            throw Refusal.from(
                reply,
                reply.getStatusCode() < 300 ? "" : String.valueOf(reply.getBodyAsBinaryData()));
          }
        });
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
    } catch (IOException | RuntimeException e) {
      throw new IOException(
          "The download of " + place + " broke: " + Refusal.from(e).getMessage(), Refusal.from(e));
    }
  }

  @Override
  public void close() throws IOException {
    try (reply) {
      body.close();
    }
  }
}
