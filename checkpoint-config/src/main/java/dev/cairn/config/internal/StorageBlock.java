package dev.cairn.config.internal;

import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Finds the store that a {@code checkpoint_storage} block names. */
public final class StorageBlock {
  public static final String EXPERIMENT_BEST = "save_experiment_best";
  public static final String TRIAL_BEST = "save_trial_best";
  public static final String TRIAL_LATEST = "save_trial_latest";

  private static final String NAME = "checkpoint_storage";
  private static final Pattern MISSPELT =
      Pattern.compile("(?i)stor[a-z]*ge|^checkpoint(?!_policy$)|^save_");
  private static final List<String> COMMON_KEYS =
      List.of("type", EXPERIMENT_BEST, TRIAL_BEST, TRIAL_LATEST);
  private static final Map<String, List<String>> KEYS =
      Map.of(
          "shared_fs",
          List.of(
              "host_path",
              "storage_path",
              "propagation",
              "container_path",
              "checkpoint_path",
              "tensorboard_path"),
          "directory",
          List.of("container_path"),
          "s3",
          List.of("bucket", "prefix", "endpoint_url", "access_key", "secret_key"),
          "gcs",
          List.of("bucket", "prefix"),
          "azure",
          List.of("container", "connection_string", "account_url", "credential"));

  /** Without a type, Determined still allows this key of a store that it has dropped. */
  private static final List<String> FOREIGN_KEYS = List.of("user");

  private static final Pattern VARIABLE = Pattern.compile("\\$[{(]|\\{\\{|(^|/)\\$[A-Za-z_]");

  private StorageBlock() {}

  /** Returns the block of an experiment's or a master's file, or the file itself if it is one. */
  public static Section find(Section file) throws IOException {
    if (!file.isMap()) {
      if (!file.text().matches("(?s)[/~.$].*|\\w+:/.*")) {
        throw file.error("has no " + NAME);
      }
      return file;
    }
    Optional<Section> nested = file.get(NAME);
    if (nested.isPresent()) {
      file.refuseMisplaced(List.of(EXPERIMENT_BEST, TRIAL_BEST, TRIAL_LATEST)::contains, NAME);
      return nested.get();
    } else if (file.get("searcher").isEmpty() && file.get("entrypoint").isEmpty()) {
      return file;
    }
    // With a misspelt block, the defaults would keep less than the experiment asks for.
    if (file.keys().stream().filter(key -> !key.equals(NAME)).anyMatch(MISSPELT.asPredicate())) {
      throw file.error("has no " + NAME);
    }
    return file.emptied();
  }

  /**
   * Returns whether a block leaves the store's place to a master's file. Its keys must still be
   * known.
   */
  public static boolean isPlaceless(Section block) throws IOException {
    if (!block.isMap() || block.text("type").isPresent()) {
      return false;
    }
    block.refuseKeysOtherThan(
        Stream.concat(Stream.of(COMMON_KEYS, FOREIGN_KEYS), KEYS.values().stream())
            .flatMap(List::stream)
            .toList());
    return true;
  }

  /** Merges as Determined does: where the types differ, the master gives only its counts. */
  public static Section merge(Section block, Section master) throws IOException {
    if (!block.isMap() || !master.isMap()) {
      return block;
    }
    boolean sameType =
        block.text("type").isEmpty() || block.text("type").equals(master.text("type"));
    return block.over(master, key -> sameType || COMMON_KEYS.contains(key));
  }

  private static void refuseVariables(Section block) throws IOException {
    for (String key : block.isMap() ? block.keys() : List.of("")) {
      Section value = key.isEmpty() ? block : block.get(key).orElse(null);
      boolean ignored = key.equals("propagation") || COMMON_KEYS.contains(key);
      if (value != null && !ignored) {
        // A secret may hold any characters, so there only the whole value counts.
        String[] parts = value.text().split("\\?", 2);
        if (key.matches(".*_key|credential|connection_string")
            ? value.text().matches("\\$\\{.*}|\\{\\{.*}}")
            : VARIABLE.matcher(parts[0]).find()) {
          throw value.error(
              "has a variable, which neither Determined nor Cairn expands. Write its value, or fill the file in first, as envsubst does");
        }
      }
    }
  }

  /** Returns the store. A relative path counts from {@code base}. */
  public static StoreUri locate(Section block, Path base) throws IOException {
    try {
      if (!block.isMap()) {
        refuseVariables(block);
        StoreUri uri = StoreUri.parse(block.text());
        return uri.scheme().equals("file") ? local(base.resolve(uri.path())) : uri;
      }
      String type = block.text("type").orElse("").toLowerCase(Locale.ROOT);
      List<String> keys = KEYS.get(type);

      if (keys == null) {
        String problem = "must be shared_fs, directory, s3, gcs or azure";
        throw block.get("type").orElseThrow(() -> block.error("needs 'type'")).error(problem);
      }
      block.refuseKeysOtherThan(Stream.concat(COMMON_KEYS.stream(), keys.stream()).toList());
      refuseVariables(block);
      return switch (type) {
        case "shared_fs" -> sharedFs(block, base);
        case "directory" -> local(path(base, block.required("container_path")));
        case "s3" -> bucket("s3", block).withSettings(s3Settings(block));
        case "azure" -> azure(block);
        default -> bucket("gs", block);
      };
    } catch (IllegalArgumentException e) {
      throw block.error("is not valid. " + e.getMessage());
    }
  }

  private static StoreUri sharedFs(Section block, Path base) throws IOException {
    Path host = path(base, block.required("host_path"));
    // Determined still honours two older names.
    String key =
        block.text("storage_path").isPresent()
            ? "storage_path"
            : block.text("tensorboard_path").isPresent() ? "tensorboard_path" : "checkpoint_path";
    Path storage = path(host, block.text(key).orElse("."));
    if (!storage.startsWith(host)) {
      throw block.get(key).orElseThrow().error("must lie inside host_path");
    }
    return local(storage);
  }

  /**
   * In Determined's container, a new {@code host_path} would lie on a disk that ends with the job.
   */
  public static void refuseHostPathInContainer(Section block, Path base) throws IOException {
    if (!block.isMap() || !block.text("type").orElse("").equalsIgnoreCase("shared_fs")) {
      return;
    }
    Path host = path(base, block.required("host_path"));
    String mount = block.text("container_path").orElse("/determined_shared_fs");
    if (Files.notExists(host) && mount.startsWith("/") && Files.isDirectory(Path.of(mount))) {
      throw block.error(
          ("has the host_path %s, which does not exist here, while its container_path %s does. Inside"
                  + " the container, write 'type: directory' with that container_path. Elsewhere, create the host_path")
              .formatted(host, mount));
    }
  }

  private static Path path(Path base, String typed) {
    StoreUri uri = StoreUri.parse(typed);
    if (!uri.scheme().equals("file")) {
      throw new IllegalArgumentException("A path is needed where it has " + uri);
    }
    return base.resolve(uri.path()).normalize();
  }

  private static StoreUri local(Path path) {
    return StoreUri.parse(path.normalize().toString());
  }

  /** People also write the bucket as a URI, or with a slash. Determined drops a "." in a prefix. */
  private static StoreUri bucket(String scheme, Section block) throws IOException {
    String[] bucket =
        block.required("bucket").replaceFirst("(?i)^" + scheme + "://", "").split("/", 2);
    String start = bucket.length > 1 ? bucket[1] + "/" : "";
    String prefix = start + block.text("prefix").orElse("");
    return StoreUri.of(scheme, bucket[0], prefix.replaceAll("(?<=^|/)\\.(?=/|$)", ""));
  }

  /** The container may hold a path. The credential is a SAS token or the account's key. */
  private static StoreUri azure(Section block) throws IOException {
    Optional<String> connection = block.text("connection_string");
    Optional<String> url = block.text("account_url");
    if (connection.isPresent() == url.isPresent()
        || (connection.isPresent() && block.text("credential").isPresent())) {
      throw block.error(
          "needs either 'connection_string', or 'account_url' with an optional 'credential'");
    }
    Map<String, String> settings = new HashMap<>();
    connection.ifPresent(text -> settings.put("connection_string", text));
    if (url.isPresent()) {
      String[] addressAndToken = url.get().split("\\?", 2);
      settings.put(
          "endpoint",
          Settings.endpoint(
                  (addressAndToken[0].contains("://") ? "" : "https://") + addressAndToken[0])
              .toString());
      block
          .text("credential")
          .or(() -> Stream.of(addressAndToken).skip(1).findAny())
          .ifPresent(
              secret ->
                  settings.put(secret.contains("sig=") ? "sas_token" : "account_key", secret));
    }
    String[] container = block.required("container").replaceFirst("^/+", "").split("/", 2);
    return StoreUri.of("az", container[0], container.length > 1 ? container[1] : "")
        .withSettings(settings);
  }

  private static Map<String, String> s3Settings(Section block) throws IOException {
    Map<String, String> settings = new HashMap<>();
    Optional<URI> endpoint = block.text("endpoint_url").map(Settings::endpoint);
    endpoint.ifPresent(url -> settings.put("endpoint", url.toString()));
    if (block.text("access_key").isPresent() || block.text("secret_key").isPresent()) {
      settings.put("access_key", block.required("access_key"));
      settings.put("secret_key", block.required("secret_key"));
    }
    return settings;
  }
}
