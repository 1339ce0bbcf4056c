package dev.cairn.azure.internal;

import com.azure.core.exception.ClientAuthenticationException;
import com.azure.core.exception.HttpResponseException;
import com.azure.core.http.HttpHeaderName;
import com.azure.core.http.HttpResponse;
import dev.cairn.spi.Retries;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Why a request failed. It stands in for the SDK's exception as a cause, because that may quote a
 * signature or a URL with its token.
 */
final class Refusal extends RuntimeException {
  private static final long serialVersionUID = 1L;
  private static final int NO_ANSWER = 0;
  private static final int NO_CREDENTIALS = -1;
  private static final Pattern MESSAGE = Pattern.compile("<Message>([^<\\n]*)");

  private final int status;
  private final String code;

  private Refusal(int status, String code, String message) {
    super(
        message
            .lines()
            .findFirst()
            .orElse("")
            .replaceAll("(?i)(sig|AccountKey)=[^&;\\s]*", "$1=..."));
    this.status = status;
    this.code = code;
  }

  /** Returns the cause of a failure that {@link #explain} made. */
  static Refusal of(IOException failure) {
    return failure.getCause() instanceof Refusal cause ? cause : new Refusal(NO_ANSWER, "", "");
  }

  static Refusal from(HttpResponse reply, String body) {
    String code =
        Objects.requireNonNullElse(
            reply.getHeaderValue(HttpHeaderName.fromString("x-ms-error-code")), "");
    Matcher message = MESSAGE.matcher(body);
    return new Refusal(
        reply.getStatusCode(),
        code,
        reply.getStatusCode() + " " + code + (message.find() ? ": " + message.group(1) : ""));
  }

  static Refusal from(Exception e) {
    Throwable last = e;
    for (Throwable cause = e; cause != null; cause = cause.getCause()) {
      if (cause instanceof Refusal known) {
        return known;
      } else if (cause instanceof ClientAuthenticationException) {
        return new Refusal(
            NO_CREDENTIALS, "", String.valueOf(cause.getMessage()).replace('\n', ' '));
      } else if (cause instanceof HttpResponseException answered
          && answered.getResponse() != null) {
        return from(answered.getResponse(), String.valueOf(cause.getMessage()));
      }
      last = last instanceof SocketTimeoutException ? last : cause;
    }
    return new Refusal(
        NO_ANSWER, "", last instanceof SocketTimeoutException ? "timed out" : last.toString());
  }

  int status() {
    return status;
  }

  boolean is(String errorCode) {
    return code.equals(errorCode);
  }

  /** Returns whether a write that wanted its name to be free found it taken. */
  boolean isTaken() {
    return status == 412 || is("BlobAlreadyExists");
  }

  private boolean isImmutable() {
    return code.startsWith("BlobImmutableDueTo");
  }

  Retries.Failure kind() {
    return switch (status) {
      // Tokens come from a server too, which may be back in a moment.
      case NO_ANSWER, NO_CREDENTIALS, 502, 504 -> Retries.Failure.UNANSWERED;
      case 408, 429, 500, 503 -> Retries.Failure.BUSY;
      default -> Retries.Failure.FINAL;
    };
  }

  IOException explain(Container container, String action, String key) {
    String text = "Cannot " + action + " " + container.describe(key) + ": " + reason(container);
    IOException explained =
        is("BlobNotFound")
            ? new NoSuchFileException(container.describe(key))
            : status == 403 || isImmutable()
                ? new AccessDeniedException(null, null, text)
                : new IOException(text);
    explained.initCause(this);
    return explained;
  }

  private String reason(Container container) {
    String said = String.valueOf(getMessage());
    if (status == NO_ANSWER) {
      return "no answer from "
          + container.client().getAccountUrl()
          + " ("
          + said
          + "). Check the account and the network";
    } else if (status == NO_CREDENTIALS) {
      return "no Azure credentials could be loaded. Run 'az login', attach an identity, or set AZURE_STORAGE_CONNECTION_STRING ("
          + said
          + ")";
    } else if (isImmutable()) {
      return "an immutability policy or a legal hold keeps it ("
          + said
          + "). Wait until that ends, or use a container without one";
    } else if (is("ContainerNotFound")) {
      return "the container "
          + container.client().getBlobContainerName()
          + " does not exist. Create it, or check its name";
    } else if (is("AuthorizationPermissionMismatch")) {
      return "access was denied ("
          + said
          + "). An identity needs the role Storage Blob Data Contributor, and a SAS token the permissions rcwdl";
    }
    return status == 401 || status == 403 ? "access was denied (" + said + ")" : said;
  }
}
