package dev.cairn.internal.format;

import dev.cairn.StorageMetadata;
import java.time.Instant;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;

/** The record of one commit: its metadata, and the size and checksums of each of its files. */
public record Manifest(
    String nonce, StorageMetadata metadata, SortedMap<String, StoredFile> files) {

  /**
   * Returns a manifest whose metadata lists these files, these directories and all their parents.
   *
   * @throws IllegalArgumentException if the names cannot all come back intact
   */
  public static Manifest of(
      String nonce,
      StorageMetadata description,
      Collection<String> directories,
      Collection<StoredFile> files) {
    Set<String> allDirectories = new HashSet<>();
    SortedMap<String, StoredFile> byName = new TreeMap<>();
    Map<String, Long> resources = new TreeMap<>();
    for (String directory : directories) {
      Names.checkResource(directory);
      if (!directory.endsWith("/")) {
        throw new IllegalArgumentException(
            "The directory " + Names.quote(directory) + " lacks its '/'");
      }
      allDirectories.add(directory);
      Names.addParents(directory, allDirectories);
    }
    for (StoredFile file : files) {

      if (file.name().endsWith("/") || byName.put(file.name(), file) != null) {
        throw new IllegalArgumentException(
            "The file " + Names.quote(file.name()) + " is listed twice, or as a directory");
      }
      resources.put(file.name(), file.size());
      Names.addParents(file.name(), allDirectories);
    }
    allDirectories.forEach(directory -> resources.put(directory, 0L));
    Names.checkResources(resources.keySet());
    return new Manifest(
        nonce,
        description.toBuilder().resources(resources).pinned(false).damaged(false).build(),
        byName);
  }

  public List<String> directories() {
    return metadata.resources().keySet().stream().filter(name -> name.endsWith("/")).toList();
  }

  /** The directory's name is the id, so that a renamed or copied checkpoint still opens. */
  public Manifest storedAs(String id) {
    return id.equals(id()) ? this : new Manifest(nonce, renamed(metadata, id), files);
  }

  public String id() {
    return metadata.storageId();
  }

  public Manifest committedAt(Instant time) {
    return new Manifest(nonce, metadata.toBuilder().createdAt(time).build(), files);
  }

  public static StorageMetadata renamed(StorageMetadata metadata, String id) {
    return renamed(metadata, id, Set.of());
  }

  public static StorageMetadata renamed(
      StorageMetadata metadata, String id, Set<String> withoutLabels) {
    StorageMetadata.Builder copy =
        StorageMetadata.builder(id)
            .resources(metadata.resources())
            .createdAt(metadata.createdAt())
            .pinned(metadata.pinned())
            .damaged(metadata.damaged());
    metadata
        .labels()
        .forEach(
            (key, value) -> {
              if (!withoutLabels.contains(key)) {
                copy.label(key, value);
              }
            });
    metadata.metrics().forEach(copy::metric);
    metadata.framework().ifPresent(copy::framework);
    metadata.format().ifPresent(copy::format);
    metadata.step().ifPresent(copy::step);
    metadata.continues().ifPresent(copy::continues);
    return copy.build();
  }
}
