package dev.cairn.internal.admin;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.commit.Uploads;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Debris;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.spi.BlobInfo;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Turns the plain {@code <uuid>/} directories that Determined writes into checkpoints. */
public final class DeterminedImport {
  private static final Logger log = LoggerFactory.getLogger(DeterminedImport.class);

  private static final String METADATA = "metadata.json";
  private static final int METADATA_BYTES = 16 << 20;

  private final OpenStore source;
  private final OpenStore target;

  public DeterminedImport(OpenStore source, OpenStore target) {
    if (source.location().equals(target.location())) {
      throw new IllegalArgumentException(
          "Cannot import " + source.location() + " into itself: the ids would collide");
    }
    this.source = source;
    this.target = target;
  }

  public List<StorageMetadata> run() throws IOException {
    List<StorageMetadata> imported = new ArrayList<>();
    List<String> failures = new ArrayList<>();
    Catalog sources = new Catalog(source);
    List<String> ids = sources.ids().stream().filter(Names::isUuid).sorted().toList();
    if (ids.isEmpty()) {
      throw new IOException("There is no <uuid>/ directory to import in " + source.location());
    }
    for (String id : ids) {
      try {
        if (sources.isCommitted(id) || UnfinishedMarker.read(source, id).isPresent()) {
          log.warn(
              "{} is Cairn's own, so it is not imported. Copy it instead", source.describe(id));
        } else {
          importOne(id).ifPresent(imported::add);
        }
      } catch (IOException | IllegalArgumentException e) {
        failures.add(source.describe(id) + ": " + LocalFiles.reason(e));
      }
    }
    if (!failures.isEmpty()) {
      throw new IOException(
          "Imported " + imported.size() + ", but not these:\n" + String.join("\n", failures));
    }
    return imported;
  }

  private Optional<StorageMetadata> importOne(String id) throws IOException {
    String prefix = Layout.directory(id);
    List<BlobInfo> blobs = source.blobs().withoutPlaceholders(prefix);
    List<String> directories = new ArrayList<>();
    List<Uploads.Incoming> files = new ArrayList<>();
    for (BlobInfo blob : blobs) {
      String name = blob.key().substring(prefix.length());
      if (name.endsWith("/")) {
        Names.checkResource(name);
        directories.add(name);
      } else if (!name.isEmpty()) {
        Optional<Path> local = source.backend().localPath(blob.key());
        files.add(
            new Uploads.Incoming(
                name,
                blob.size(),
                StoredFile.BLOCK_SIZE,
                local.isEmpty() ? Optional.empty() : LocalTree.modeOf(local.get()),
                () -> source.backend().read(blob.key(), 0, blob.size() + 1)));
      }
    }
    if (files.isEmpty()) {
      log.warn("{} holds no file, so it is not imported", source.describe(id));
      return Optional.empty();
    } else if (isImported(id, files)) {
      return Optional.empty();
    }
    // The time of the last write keeps the checkpoints in the order in which they were saved.
    Instant saved =
        blobs.stream()
            .filter(blob -> !blob.key().endsWith("/"))
            .map(BlobInfo::modified)
            .max(Comparator.naturalOrder())
            .orElseThrow();
    StorageMetadata description = describe(id).createdAt(saved).build();
    try (CheckpointWriter writer =
        new CheckpointWriter(target, PendingCommit.ofChosen(target, id), description, false)) {
      writer.files().uploads().copyIn(directories, files);
      return Optional.of(writer.commit(manifest -> manifest));
    }
  }

  private boolean isImported(String id, List<Uploads.Incoming> files) throws IOException {
    try {
      Map<String, StoredFile> present = new Catalog(target).manifest(id).files();
      if (present.size() != files.size()
          || !files.stream()
              .allMatch(
                  file ->
                      present.containsKey(file.name())
                          && present.get(file.name()).size() == file.size())) {
        throw new CheckpointExistsException(
            target.describe(id) + " exists with other files. Delete it to import it again");
      }
      return true;
    } catch (CheckpointNotFoundException e) {
      // An import that was killed left this, and nobody else would write under Determined's id.
      if (new Debris(target).isOwn(id)) {
        new Deleter(target).sweep(id);
      }
      return false;
    }
  }

  private StorageMetadata.Builder describe(String id) throws IOException {
    StorageMetadata.Builder description =
        StorageMetadata.builder(id).label(Labels.IMPORTED_FROM, "determined");
    Optional<byte[]> json = source.blobs().read(Layout.directory(id) + METADATA, METADATA_BYTES);
    Map<String, String> fields = json.map(Json::parseStrings).orElse(Map.of());
    String steps =
        Stream.of("steps_completed", "latest_batch")
            .map(fields::get)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse("")
            .replaceFirst("\\.0+$", "");
    if (steps.matches("[0-9]{1,18}")) {
      description.step(Long.parseLong(steps));
    } else if (json.isPresent()) {
      log.warn("{} in {} gives no steps_completed or latest_batch", METADATA, source.describe(id));
    }
    Optional.ofNullable(fields.get("framework")).ifPresent(description::framework);
    Optional.ofNullable(fields.get("format")).ifPresent(description::format);
    Optional.ofNullable(fields.get("trial_id"))
        .ifPresent(trial -> description.label("trial_id", trial));
    return description;
  }
}
