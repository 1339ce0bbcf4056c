package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Optional;

/** Keeps what was stored under a KMS key from being copied to where it would have none. */
public final class KmsKeys {
  private KmsKeys() {}

  /** Costs one request, if the source is in a bucket and the target has no key. */
  public static void refuseToLose(OpenStore source, String id, OpenStore target)
      throws IOException {
    if (target.backend().kmsKey().isPresent()) {
      return;
    }
    Optional<String> key = source.backend().kmsKeyOf(Layout.manifest(id));
    if (key.isPresent()) {
      throw new IOException(
          ("%s is encrypted with a KMS key, and its copy in %s would not be. Copy it to S3 or GCS with"
                  + " kms_key=%s, or another key, in the URI. To store it without a key on purpose,"
                  + " restore it and store the directory")
              .formatted(source.describe(id), target.location(), key.get()),
          new IllegalArgumentException("The target has no kms_key"));
    }
  }

  /** A mirror's copies are made in the background, where a refusal would come too late. */
  public static void refuseAsMirror(OpenStore first, OpenStore mirror) {
    if (first.backend().kmsKey().isPresent() && mirror.backend().kmsKey().isEmpty()) {
      throw new IllegalArgumentException(
          "%s has a kms_key, and its mirror %s has none. Mirror to S3 or GCS, with a kms_key too"
              .formatted(first.location(), mirror.location()));
    }
  }
}
