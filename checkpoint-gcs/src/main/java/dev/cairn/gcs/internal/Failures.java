package dev.cairn.gcs.internal;

import com.google.api.client.http.HttpResponseException;
import com.google.auth.Retryable;
import com.google.cloud.storage.StorageException;
import dev.cairn.spi.Retries;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Turns the SDK's exceptions into one line that says what is wrong and what to do. */
final class Failures {
  private static final Pattern MESSAGE = Pattern.compile("\"message\": *\"(.*?[^\\\\])\"");

  private static final Pattern LOCK =
      Pattern.compile("(?i)retention (policy|period)|object retention|under active .*hold");

  private Failures() {}

  /** Returns what went wrong in getting a token, if the failure came from that. */
  private static Optional<Throwable> ofToken(Throwable failure) {
    return Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
        .filter(Retryable.class::isInstance)
        .findFirst();
  }

  /** The server of tokens answers so for a login that has expired, or a key that was revoked. */
  private static boolean isRejectedLogin(Throwable failure) {
    return ofToken(failure).map(Throwable::getCause).orElse(null)
            instanceof HttpResponseException reply
        && Set.of(400, 401, 403).contains(reply.getStatusCode());
  }

  /** Returns the HTTP status behind a failure, or 0 if there was no answer. */
  static int status(Throwable failure) {
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      if (cause instanceof StorageException reply && reply.getCode() > 0) {
        return reply.getCode();
      }
    }
    return 0;
  }

  static boolean isTransient(Throwable failure) {
    int status = status(failure);
    return !(failure instanceof FileSystemException)
        && !isRejectedLogin(failure)
        && (status == 0 || status == 408 || status == 429 || status >= 500);
  }

  static Retries.Failure judge(IOException failure) {
    int status = status(failure);
    if (!isTransient(failure)) {
      return Retries.Failure.FINAL;
    }
    // A gateway answers 502 or 504 for a wrong address too.
    return status == 0 || status == 502 || status == 504
        ? Retries.Failure.UNANSWERED
        : Retries.Failure.BUSY;
  }

  /** An organisation's policy is reported as a failed precondition too. */
  static boolean isPolicy(StorageException e) {
    return String.valueOf(e.getMessage()).contains("constraint");
  }

  /** For a resumable upload, the SDK's own message is only the status line. */
  private static String serverMessage(Throwable failure) {
    if (failure.getCause() instanceof HttpResponseException reply && reply.getContent() != null) {
      Matcher message = MESSAGE.matcher(reply.getContent());
      if (message.find()) {
        return message.group(1).replace("\\\"", "\"");
      }
    }
    return String.valueOf(failure.getMessage());
  }

  static IOException explain(Bucket bucket, String action, String key, Exception e) {
    String start = "Cannot " + action + " " + bucket.uri() + "/" + key + ": ";
    Throwable root = e;
    while (root.getCause() != null
        && !(root instanceof StorageException reply && reply.getCode() > 0)) {
      root = root.getCause();
    }
    String said = serverMessage(root).lines().findFirst().orElse("");
    int status = status(e);
    if (isRejectedLogin(e)) {
      return new AccessDeniedException(
          null,
          null,
          start
              + "the Google login has expired, or its key was revoked (%s). Log in again with 'gcloud auth application-default login', or replace the key"
                  .formatted(said));
    }
    String reason =
        switch (status) {
          case 0 ->
              "no answer from %s (%s: %s). Check the endpoint and the network"
                  .formatted(
                      ofToken(e).isPresent()
                          ? "the server of Google's tokens"
                          : bucket.client().getOptions().getHost(),
                      root.getClass().getSimpleName(),
                      said);
          case 401 -> "the credentials were rejected (401)";
          case 403 ->
              LOCK.matcher(said).find()
                  ? "a retention policy or a hold keeps it (403: %s). Wait until that ends, or use a bucket without one"
                      .formatted(said)
                  : "access was denied (403: %s). The credentials need roles/storage.objectUser on the bucket"
                      .formatted(said);
          case 404 ->
              action.equals("compose")
                  ? "one of its parts was deleted"
                  : "the bucket %s does not exist. Create it, or check its name"
                      .formatted(bucket.uri().bucket());
          default -> status + ": " + said;
        };
    IOException explained =
        status == 401 || status == 403
            ? new AccessDeniedException(null, null, start + reason)
            : new IOException(start + reason);
    explained.initCause(e);
    return explained;
  }
}
