package dev.cairn.internal.store;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Finds out what is in a root. It changes nothing. */
public final class Catalog {

  private static final Set<String> OWN_NAMES =
      Set.of(Layout.FILES, Layout.MANIFEST, Layout.NOTES, Layout.MARK);

  private final OpenStore store;

  public Catalog(OpenStore store) {
    this.store = store;
  }

  /** Returns the names of the directories that could be checkpoints, from one listing. */
  public List<String> ids() throws IOException {
    return store.backend().children("").stream()
        .filter(name -> name.endsWith("/"))
        .map(Names::withoutSlash)
        .filter(Names::isId)
        .toList();
  }

  /**
   * Returns the ids that a run could go on from, committed or not, in any order, from one listing.
   */
  public List<RunId> series(String run) throws IOException {
    return list(run, RunId::parse);
  }

  /** Returns the {@link #series}, and the slim copies that retention has made in it. */
  public List<RunId> managed(String run) throws IOException {
    return list(run, RunId::parseManaged);
  }

  /** Returns the {@link #series}, and all its slim copies. */
  public List<RunId> members(String run) throws IOException {
    return list(run, RunId::parseMember);
  }

  /** Returns the slim copies that retention has made of a run's commit, committed or not. */
  public List<String> slimCopiesOf(String id) throws IOException {
    Optional<RunId> member = RunId.parseManaged(id);
    return member.isEmpty()
        ? List.of()
        : managed(member.get().run()).stream()
            .map(RunId::id)
            .filter(
                other -> RunId.isSlim(other) && RunId.original(other).equals(RunId.original(id)))
            .sorted()
            .toList();
  }

  /** Returns the id, or if retention has slimmed that checkpoint, its copy's. */
  public String heirOf(String id) throws IOException {
    if (RunId.parse(id).isPresent() && !isCommitted(id)) {
      for (String copy : slimCopiesOf(id)) {
        if (isCommitted(copy) && !Notes.read(store, copy).damaged()) {
          return copy;
        }
      }
    }
    return id;
  }

  private List<RunId> list(String run, Function<String, Optional<RunId>> parse) throws IOException {
    List<RunId> series = new ArrayList<>();
    for (String name : store.backend().names("")) {
      if (name.startsWith(run)) {
        parse.apply(name).filter(id -> id.run().equals(run)).ifPresent(series::add);
      }
    }
    return series;
  }

  /**
   * Reads a manifest.
   *
   * @throws CheckpointNotFoundException if there is none, or it is torn or another program's
   */
  public Manifest manifest(String id) throws IOException {
    Optional<byte[]> json = readManifest(id);
    while (json.isPresent()) {
      try {
        return ManifestJson.decode(json.get(), store.describe(id)).storedAs(id);
      } catch (IllegalArgumentException problem) {
        byte[] bad = json.get();
        if (!isCommit(id, bad)) {
          break;
        }
        // Without links, a manifest can be seen half-written and be complete a moment later.
        json = readManifest(id);
        if (json.isPresent() && Arrays.equals(json.get(), bad)) {
          throw new CorruptCheckpointException(
              "%s in %s is damaged. %s"
                  .formatted(Layout.MANIFEST, store.describe(id), problem.getMessage()));
        }
      }
    }
    throw notFound(id);
  }

  private Optional<byte[]> readManifest(String id) throws IOException {
    try {
      return store.blobs().readLarge(Layout.manifest(id), Limits.MANIFEST_BYTES);
    } catch (Blobs.TooLargeException e) {
      ManifestJson.checkVersion(e.start, store.describe(id));
      if (!isCommit(id, e.start)) {
        return Optional.empty();
      }
      throw new CorruptCheckpointException(
          "%s in %s is damaged. %s".formatted(Layout.MANIFEST, store.describe(id), e.getMessage()));
    }
  }

  /** Tells a damaged commit from an unfinished one and from another program's manifest.json. */
  private boolean isCommit(String id, byte[] unreadable) throws IOException {
    List<String> children = store.backend().children(Layout.directory(id));
    if (children.contains(Layout.MARK) && ManifestJson.isTorn(unreadable)) {
      return false;
    }
    return ManifestJson.isRecognisable(unreadable)
        || (children.contains(Layout.FILES)
            && OWN_NAMES.containsAll(children)
            && Json.parseStrings(unreadable).isEmpty());
  }

  /** Returns whether a checkpoint is committed, even if its manifest is damaged or too new. */
  public boolean isCommitted(String id) throws IOException {
    try {
      return !isLate(manifest(id));
    } catch (CorruptCheckpointException | UnsupportedFormatException e) {
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }

  public CheckpointNotFoundException notFound(String id) {
    return new CheckpointNotFoundException(
        "There is no checkpoint " + id + " in " + store.location());
  }

  public CatalogEntry entry(String id) throws IOException {
    return withNotes(manifest(id).metadata());
  }

  public CatalogEntry withNotes(StorageMetadata metadata) throws IOException {
    Notes notes = Notes.read(store, metadata.storageId());
    return new CatalogEntry(notes.applyTo(metadata), notes);
  }

  /**
   * Reads a checkpoint for a listing. A paused writer's manifest can land after its files were
   * swept. That leaves no files, or a sweeper's traces, and only then are the files looked at.
   *
   * @param known the metadata from an earlier look, which spares reading the manifest again
   */
  public CatalogEntry inspect(String id, @Nullable StorageMetadata known) throws IOException {
    List<String> children = store.backend().children(Layout.directory(id));
    if (!children.contains(Layout.MANIFEST)) {
      throw notFound(id);
    }
    // Notes first: a deleter removes its notes last, so after the manifest they could be missed.
    Notes notes = children.contains(Layout.NOTES) ? Notes.read(store, id) : Notes.NONE;
    boolean suspect = notes.touched() || !children.contains(Layout.FILES);
    if (known != null && !suspect) {
      return new CatalogEntry(notes.applyTo(known), notes);
    }
    Manifest manifest = manifest(id);
    if (suspect && !hasAllFiles(manifest)) {
      // An ordinary deletion has removed the manifest by now, and that is no damage.
      if (!isCommitted(id)) {
        throw notFound(id);
      }
      throw new CorruptCheckpointException(
          store.describe(id) + " is damaged: it has a manifest, but its files are missing");
    }
    return new CatalogEntry(notes.applyTo(manifest.metadata()), notes);
  }

  /**
   * Does what {@link #inspect} does, for an id that has just been found to be {@linkplain PlainIds
   * plain}.
   */
  CatalogEntry plain(String id, @Nullable StorageMetadata known) throws IOException {
    return new CatalogEntry(
        Notes.NONE.applyTo(known != null ? known : manifest(id).metadata()), Notes.NONE);
  }

  /** Returns whether a paused writer's manifest has landed in an id that was swept. */
  public boolean isLate(Manifest manifest) throws IOException {
    return Abandonment.exists(store, manifest.id())
        && !hasAllFiles(manifest)
        && !Notes.read(store, manifest.id()).pinned();
  }

  public boolean hasAllFiles(Manifest manifest) throws IOException {
    String id = manifest.id();
    return manifest.files().isEmpty()
        || Set.copyOf(store.blobs().keysUnder(Layout.files(id)))
            .containsAll(
                manifest.files().keySet().stream().map(name -> Layout.file(id, name)).toList());
  }
}
