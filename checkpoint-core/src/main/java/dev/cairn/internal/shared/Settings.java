package dev.cairn.internal.shared;

import java.net.URI;
import java.net.URISyntaxException;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Parses and checks the values that backends take as settings. */
public final class Settings {
  private static final Pattern SIZE = Pattern.compile("(?i)([0-9]{1,9}) *(?:([KMG])(?:i?B)?|B)?");

  private Settings() {}

  /** Parses a size such as {@code 16MiB}. Units are powers of 1,024. */
  public static long size(String text) {
    Matcher size = SIZE.matcher(text.strip());
    if (!size.matches()) {
      throw new IllegalArgumentException("'" + text + "' is not a size such as 16MiB");
    }
    int unit =
        size.group(2) == null ? 0 : 1 + "KMG".indexOf(size.group(2).toUpperCase(Locale.ROOT));
    return Long.parseLong(size.group(1)) << (10 * unit);
  }

  /** Parses a whole number. */
  public static int number(String text) {
    if (!text.strip().matches("[0-9]{1,9}")) {
      throw new IllegalArgumentException("'" + text + "' is not a whole number");
    }
    return Integer.parseInt(text.strip());
  }

  /** Parses {@code true} or {@code false}. */
  public static boolean flag(String text) {
    if (!text.strip().matches("(?i)true|false")) {
      throw new IllegalArgumentException("'" + text + "' is neither true nor false");
    }
    return Boolean.parseBoolean(text.strip());
  }

  /** Parses an HTTP or HTTPS address without credentials, and does not repeat one that is bad. */
  public static URI endpoint(String text) {
    try {
      URI uri = new URI(text.strip().replaceFirst("/+$", ""));
      if (String.valueOf(uri.getScheme()).matches("(?i)https?")
          && uri.getRawAuthority() != null
          && !text.contains("@")
          && uri.getRawQuery() == null) {
        return new URI(
            uri.getScheme().toLowerCase(Locale.ROOT) + ":" + uri.getRawSchemeSpecificPart());
      }
    } catch (URISyntaxException e) {
      // Its message holds the text, which may hold a secret.
    }
    throw new IllegalArgumentException(
        "An endpoint must look like https://host:port, with no credentials in it");
  }

  /** Returns a value that lies within bounds, and refuses any other. */
  public static int within(String what, long value, int least, int most) {
    if (value < least || value > most) {
      throw new IllegalArgumentException(
          what + " must be from " + least + " to " + most + ", but is " + value);
    }
    return (int) value;
  }

  /** Returns an environment variable, unless it is unset or blank. */
  public static Optional<String> environment(String name) {
    return Optional.ofNullable(System.getenv(name)).filter(value -> !value.isBlank());
  }
}
