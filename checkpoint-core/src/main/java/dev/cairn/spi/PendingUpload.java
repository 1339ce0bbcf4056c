package dev.cairn.spi;

import java.io.IOException;
import java.time.Instant;

/** An upload that holds storage although no listing shows it, such as an S3 multipart upload. */
public interface PendingUpload {
  /** Returns the key that the upload would create. */
  String key();

  /** Returns when the upload began. */
  Instant started();

  /** Frees the upload's storage. Does nothing if it has ended already. */
  void abort() throws IOException;
}
