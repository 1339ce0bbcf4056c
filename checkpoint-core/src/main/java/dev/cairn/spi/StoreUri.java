package dev.cairn.spi;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Secrets;
import java.io.File;
import java.net.URLDecoder;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Where a store is, as a user typed it: {@code scheme://bucket/prefix?setting=value}, a {@code
 * file:} URI or a plain path.
 *
 * <p>A bucket's prefix is taken literally, as the cloud vendors' tools take it, so {@code %} and
 * {@code #} are ordinary characters. Only {@code file:} URIs and settings are percent-decoded.
 */
public final class StoreUri {
  private static final Pattern SCHEME = Pattern.compile("([A-Za-z][A-Za-z0-9+.-]+):(/+)(.*)");
  private static final Pattern BUCKET = Pattern.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,254}");
  private static final Pattern CONTAINER =
      Pattern.compile("[a-z0-9$-]{1,63}(@[a-z0-9][a-z0-9.-]{0,254})?");
  private static final Pattern NAME_NODE =
      Pattern.compile("([A-Za-z0-9][A-Za-z0-9._-]{0,254}(:[0-9]{1,5})?)?");
  private static final Pattern ESCAPES = Pattern.compile("(?:%[0-9A-Fa-f]{2})++");
  private static final Pattern MISTYPED =
      Pattern.compile("(?i)(s3|gs|gcs)(:|//)|(az|abfss|hdfs)//|[\"']");
  private static final int MAX_LENGTH = 4096;

  private final String scheme;
  private final String bucket;
  private final String path;
  private final Map<String, String> settings;

  private StoreUri(String scheme, String bucket, String path, Map<String, String> settings) {
    this.scheme = scheme;
    this.bucket = bucket;
    this.path = path;
    this.settings = Collections.unmodifiableMap(new TreeMap<>(settings));
  }

  /**
   * Parses a URI or path, ignoring surrounding spaces, the scheme's case and spare slashes.
   *
   * @throws IllegalArgumentException naming what is wrong, but never a credential
   */
  public static StoreUri parse(String text) {
    String typed = text.strip();
    if (typed.isEmpty()) {
      throw new IllegalArgumentException("The store's URI or path is empty");
    }
    if (typed.length() > MAX_LENGTH || typed.chars().anyMatch(Character::isISOControl)) {
      throw new IllegalArgumentException(
          "The store's URI or path has a control character or over " + MAX_LENGTH + " characters");
    }
    Matcher parts = SCHEME.matcher(typed);
    if (!parts.matches()) {
      if (typed.contains("://") || MISTYPED.matcher(typed).lookingAt()) {
        // Taken for a relative path, this would start the job afresh on the machine's own disk.
        throw new IllegalArgumentException(
            "The store looks like a mistyped URI. Write s3://bucket/prefix or gs://bucket/prefix, without quotes");
      }
      LocalFiles.refuseUri(typed);
      boolean inHome = typed.equals("~") || typed.startsWith("~/");
      String path = inHome ? System.getProperty("user.home") + typed.substring(1) : typed;
      return new StoreUri("file", "", path, Map.of());
    }
    String scheme = parts.group(1).toLowerCase(Locale.ROOT);
    boolean hasAuthority = parts.group(2).length() == 2;
    if (scheme.equals("hdfs") && !hasAuthority) { // Hadoop's configuration names the cluster.
      return bucket(scheme, "/" + parts.group(3));
    }
    if (scheme.equals("file")) {
      return file(hasAuthority, parts.group(3));
    }
    if (!hasAuthority) {
      throw new IllegalArgumentException(
          "The store's URI must start with " + scheme + ":// and a bucket name");
    }
    return bucket(scheme, parts.group(3));
  }

  /**
   * Returns the URI of a prefix in a bucket.
   *
   * @throws IllegalArgumentException if the bucket name or the prefix is not valid
   */
  public static StoreUri of(String scheme, String bucket, String prefix) {
    Pattern authority =
        switch (scheme) {
          case "az", "abfs", "abfss" -> CONTAINER;
          case "hdfs" -> NAME_NODE;
          default -> BUCKET;
        };
    if (!authority.matcher(bucket).matches() && !BUCKET.matcher(bucket).matches()) {
      // The text is not repeated: what stands here by mistake is often a key and a secret.
      throw new IllegalArgumentException(
          "The bucket name in this "
              + scheme
              + ":// URI is missing or has characters other than letters, digits, '.', '_' and '-'."
              + " Credentials and endpoints do not belong there");
    }
    if (Secrets.areIn(prefix)) {
      throw new IllegalArgumentException(
          "The prefix '" + Secrets.hide(prefix) + "' holds a credential. Settings start with '?'");
    }
    List<String> segments = Arrays.stream(prefix.split("/", -1)).filter(s -> !s.isEmpty()).toList();
    if (segments.contains("..") || segments.contains(".")) {
      throw new IllegalArgumentException("The prefix '" + prefix + "' may not hold '.' or '..'");
    }
    return new StoreUri(scheme, bucket, String.join("/", segments), Map.of());
  }

  private static StoreUri file(boolean hasAuthority, String rest) {
    String path = rest;
    if (hasAuthority) {
      if (!rest.startsWith("localhost/")) {
        throw new IllegalArgumentException(
            "A file URI needs three slashes, as in file:///mnt/checkpoints. Or give a plain path");
      }
      path = rest.substring("localhost/".length());
    }
    LocalFiles.refuseUri(decode(path));
    boolean onDrive = File.separatorChar == '\\' && path.indexOf(':') == 1;
    return new StoreUri("file", "", (onDrive ? "" : "/") + decode(path), Map.of());
  }

  private static StoreUri bucket(String scheme, String rest) {
    String[] placeAndQuery = rest.split("\\?", 2);
    String[] bucketAndPrefix = placeAndQuery[0].split("/", 2);
    StoreUri uri =
        of(scheme, bucketAndPrefix[0], bucketAndPrefix.length > 1 ? bucketAndPrefix[1] : "");
    Map<String, String> settings = new HashMap<>();
    for (String pair : placeAndQuery.length > 1 ? placeAndQuery[1].split("&", -1) : new String[0]) {
      String[] nameAndValue = pair.split("=", 2);
      if (nameAndValue.length != 2
          || !nameAndValue[0].matches("[\\w-]{1,39}")
          || hasLostItsAmpersand(nameAndValue[0], nameAndValue[1])
          || settings.put(nameAndValue[0], decode(nameAndValue[1])) != null) {
        throw new IllegalArgumentException(
            "Settings after '?' in " + uri + " must be name=value, each once, joined by '&'");
      }
    }
    return uri.withSettings(settings);
  }

  /** A message may repeat the value of any setting that is not a credential itself. */
  private static boolean hasLostItsAmpersand(String name, String value) {
    return Secrets.areIn(decode(value)) && !Secrets.areIn("?" + name + "=x");
  }

  private static String decode(String text) {
    return ESCAPES
        .matcher(text)
        .replaceAll(run -> Matcher.quoteReplacement(URLDecoder.decode(run.group(), UTF_8)));
  }

  /** Returns the scheme in lower case; {@code file} for a plain path. */
  public String scheme() {
    return scheme;
  }

  /**
   * Returns the bucket, which is empty for a filesystem. Azure's may be {@code container@account},
   * and that of HDFS {@code host:port} or empty.
   */
  public String bucket() {
    return bucket;
  }

  /** Returns a filesystem's path, or a bucket's prefix with no slash at either end. */
  public String path() {
    return path;
  }

  /** Returns a copy with more settings, which replace those of the same name. */
  public StoreUri withSettings(Map<String, String> more) {
    Map<String, String> all = new HashMap<>(settings);
    all.putAll(more);
    return new StoreUri(scheme, bucket, path, all);
  }

  /**
   * Hands each setting's value to the consumer of that name.
   *
   * @throws IllegalArgumentException naming a setting that is unknown, or that its consumer refuses
   */
  public void applySettings(Map<String, Consumer<String>> known) {
    settings.forEach(
        (name, value) -> {
          Consumer<String> consumer = known.get(name);
          if (consumer == null) {
            throw new IllegalArgumentException(
                "Unknown setting '%s' for %s. Known settings: %s"
                    .formatted(name, this, new TreeSet<>(known.keySet())));
          }
          try {
            consumer.accept(value);
          } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(
                "Bad setting '%s' for %s: %s".formatted(name, this, e.getMessage()), e);
          }
        });
  }

  /** Returns the place alone, without the settings, which may hold secrets. */
  @Override
  public String toString() {
    if (scheme.equals("file")) {
      return path;
    }
    return scheme + "://" + bucket + (path.isEmpty() ? "" : "/" + path);
  }
}
