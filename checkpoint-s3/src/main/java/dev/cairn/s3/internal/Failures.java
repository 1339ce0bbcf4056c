package dev.cairn.s3.internal;

import dev.cairn.spi.Retries;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.URI;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.core.exception.AbortedException;
import software.amazon.awssdk.core.exception.SdkClientException;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.services.s3.S3ServiceClientConfiguration;
import software.amazon.awssdk.services.s3.model.S3Exception;

/** Turns the SDK's exceptions into one line that says what is wrong and what to do. */
final class Failures {
  private static final Set<String> WRONG_REGION =
      Set.of(
          "PermanentRedirect",
          "AuthorizationHeaderMalformed",
          "IllegalLocationConstraintException");
  private static final Set<String> BAD_CREDENTIALS =
      Set.of("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken");

  /** S3 sends these with a 400, or inside a 200. */
  private static final Set<String> PASSING =
      Set.of(
          "RequestTimeout",
          "RequestTimeoutException",
          "PriorRequestNotComplete",
          "InternalError",
          "ServiceUnavailable",
          "SlowDown");

  /** What the default chain's providers say when they merely have nothing to offer. */
  private static final Pattern NOT_CONFIGURED =
      Pattern.compile(
          "from system settings|AWS_WEB_IDENTITY_TOKEN_FILE or|contained no credentials for profile|Cannot fetch credentials from container|IMDS");

  private static final String NO_CREDENTIALS = "Unable to load credentials";

  private Failures() {}

  /**
   * A provider of credentials fails as it likes: with an {@link IllegalStateException}, or with the
   * status of a server that is not S3. Only the stack tells where that came from.
   */
  static SdkException asSdkException(RuntimeException e) {
    boolean fromProvider =
        Stream.of(e.getStackTrace())
            .anyMatch(frame -> frame.getMethodName().equals("resolveCredentials"));
    if (e instanceof SdkException known
        && (!fromProvider || lacksCredentials(known) || known instanceof AbortedException)) {
      return known;
    } else if (fromProvider) {
      return SdkClientException.create(NO_CREDENTIALS + " (refresh): " + e.getMessage(), e);
    }
    throw e;
  }

  static boolean isPassing(@Nullable String code) {
    return code != null && PASSING.contains(code);
  }

  static int status(@Nullable Throwable e) {
    return e instanceof S3Exception reply ? reply.statusCode() : 0;
  }

  static String code(@Nullable Throwable e) {
    return e instanceof S3Exception reply && reply.awsErrorDetails() != null
        ? Objects.requireNonNullElse(reply.awsErrorDetails().errorCode(), "")
        : "";
  }

  static Retries.Failure judge(@Nullable Throwable e) {
    if (!(e instanceof S3Exception reply)) {
      // Credentials come from a server or a process too, which may be back in a moment.
      return e instanceof SdkException ? Retries.Failure.UNANSWERED : Retries.Failure.FINAL;
    }
    int status = reply.statusCode();
    if (status == 502 || status == 504) {
      // A gateway answers so for a wrong address too.
      return Retries.Failure.UNANSWERED;
    }
    // The SDK corrects its clock from the reply that complains of it.
    boolean passing =
        status == 408
            || status == 500
            || status == 503
            || PASSING.contains(code(e))
            || reply.isThrottlingException()
            || reply.isClockSkewException();
    return passing ? Retries.Failure.BUSY : Retries.Failure.FINAL;
  }

  /** A refusal proves that nothing was written only if no earlier attempt could still land. */
  static boolean isCertain(SdkException e) {
    boolean refused = status(e) >= 300 && status(e) < 500 && status(e) != 408;
    return (refused || status(e) == 501 || lacksCredentials(e))
        && Objects.requireNonNullElse(e.numAttempts(), 1) <= 1;
  }

  private static boolean lacksCredentials(SdkException e) {
    return String.valueOf(e.getMessage()).contains(NO_CREDENTIALS);
  }

  static IOException explain(Bucket bucket, String action, String key, SdkException e) {
    String place = bucket.uri() + "/" + key;
    String failed = action + " " + place;
    IOException explained;
    if (code(e).equals("NoSuchKey")) {
      explained = new NoSuchFileException(place);
    } else if (e instanceof AbortedException) {
      explained = new InterruptedIOException("Interrupted, and so could not " + failed);
    } else {
      String text = "Cannot " + failed + ": " + reason(bucket, e);
      explained =
          status(e) == 403 || isLock(code(e))
              ? new AccessDeniedException(null, null, text)
              : new IOException(text);
    }
    explained.initCause(e);
    return explained;
  }

  private static String reason(Bucket bucket, SdkException e) {
    S3ServiceClientConfiguration client = bucket.client().serviceClientConfiguration();
    if (!(e instanceof S3Exception reply) || reply.awsErrorDetails() == null) {
      if (lacksCredentials(e)) {
        return whyNoCredentials(e);
      }
      String server = client.endpointOverride().map(URI::toString).orElse("S3");
      String cause = firstLine(Objects.requireNonNullElse(e.getCause(), e).toString());
      return "no answer from " + server + " (" + cause + "). Check the endpoint and the network";
    }
    String code = code(e);
    String said =
        reply.statusCode() + " " + code + ": " + firstLine(reply.awsErrorDetails().errorMessage());
    if (code.equals("NoSuchBucket")) {
      return "the bucket " + bucket.name() + " does not exist. Create it, or check its name";
    } else if (reply.statusCode() == 301 || WRONG_REGION.contains(code)) {
      Optional<String> region =
          reply.awsErrorDetails().sdkHttpResponse().firstMatchingHeader("x-amz-bucket-region");
      String actual = region.map(name -> ", but in " + name).orElse(" (" + said + ")");
      return "the bucket is not in region %s%s. Set AWS_REGION, or add ?region=... to the URI"
          .formatted(client.region(), actual);
    } else if (BAD_CREDENTIALS.contains(code)) {
      return "the credentials were rejected (" + code + ")";
    } else if (code.equals("RequestTimeTooSkewed")) {
      return "this machine's clock is too far from the server's (" + said + "). Set the clock";
    } else if (code.equals("InvalidObjectState")) {
      return "the object is archived ("
          + said
          + "). Restore it with 'aws s3api restore-object', and keep lifecycle rules off live runs";
    } else if (isLock(code)) {
      return "a lock on the bucket keeps it until it is old enough (" + said + ")";
    } else if (reply.statusCode() == 403) {
      return "access was denied (" + said + ")" + advice(code, said);
    } else if (!bucket.legacyChecksums()
        && !code.contains("Mismatch")
        && !code.equals("BadDigest")
        && (reply.statusCode() == 501
            || said.toLowerCase(Locale.ROOT).matches(".*(checksum|content-md5).*"))) {
      return said
          + ". If this store is too old for CRC32C headers, add ?legacy_checksums=true to the URI";
    }
    return said;
  }

  static boolean isLock(String code) {
    return code.startsWith("ObjectLocked");
  }

  private static String advice(String code, String said) {
    if (said.toLowerCase(Locale.ROOT).contains("kms")) {
      return ". The credentials need kms:GenerateDataKey and kms:Decrypt on the key";
    }
    // A longer message names the action and the policy itself.
    return code.equals("AccessDenied") && !said.contains("not authorized to perform")
        ? ". The credentials need s3:ListBucket, and Get, Put and DeleteObject under the prefix. For a requester-pays bucket, add ?requester_pays=true to the URI"
        : "";
  }

  /**
   * The chain keeps its providers' failures only as text: {@code [Name(...): message, Name(...):
   * message]}.
   */
  private static String whyNoCredentials(SdkException e) {
    String all = String.valueOf(e.getMessage());
    List<String> causes =
        Stream.of(
                all.substring(all.indexOf(" : [") + 1)
                    .replaceFirst("]$", "")
                    .split(", (?=\\w+Provider\\()"))
            .map(each -> firstLine(each.replaceFirst("(?s)^.*?\\): ", "")))
            .filter(each -> e.getCause() != null || !NOT_CONFIGURED.matcher(each).find())
            .toList();
    return causes.isEmpty()
        ? "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or attach a role"
        : "the AWS credentials could not be loaded ("
            + String.join("; ", causes)
            + "). If a login has expired, repeat it";
  }

  private static String firstLine(@Nullable String text) {
    return text == null ? "no message" : text.lines().findFirst().orElse("");
  }
}
