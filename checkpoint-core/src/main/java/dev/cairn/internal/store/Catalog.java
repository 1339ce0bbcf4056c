package dev.cairn.internal.store;

import static java.util.Objects.requireNonNull;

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
import java.nio.file.FileSystemLoopException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Finds out what is in a root. It changes nothing. */
public final class Catalog {

  private static final Logger log = LoggerFactory.getLogger(Catalog.class);
  private static final Set<String> OWN_NAMES =
      Set.of(Layout.FILES, Layout.MANIFEST, Layout.NOTES, Layout.MARK);

  /**
   * A committed checkpoint with its notes applied.
   *
   * @param condemned whether its deletion has begun, so that it may be gone in a moment
   */
  public record Entry(StorageMetadata metadata, Notes notes, boolean condemned) {
    public String id() {
      return metadata.storageId();
    }

    public Entry withoutPin() {
      return new Entry(
          metadata,
          new Notes(PinState.OPEN, notes.damaged(), notes.unknown(), notes.metrics()),
          condemned);
    }
  }

  /** The readable checkpoints oldest first, the unreadable ones, and the ids that are neither. */
  public record Survey(
      List<Entry> entries, SortedMap<String, IOException> unreadable, List<String> others) {}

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

  /** Returns the ids in a run's series, committed or not, in any order, from one listing. */
  public List<RunId> series(String run) throws IOException {
    List<RunId> series = new ArrayList<>();
    for (String name : store.backend().names("")) {
      if (name.startsWith(run)) {
        RunId.parse(name).filter(id -> id.run().equals(run)).ifPresent(series::add);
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
        json = bad.length > Limits.MANIFEST_BYTES ? json : readManifest(id);
        if (json.isPresent() && Arrays.equals(json.get(), bad)) {
          throw new CorruptCheckpointException(
              Layout.MANIFEST
                  + " in "
                  + store.describe(id)
                  + " is damaged. "
                  + problem.getMessage());
        }
      }
    }
    throw notFound(id);
  }

  private Optional<byte[]> readManifest(String id) throws IOException {
    return store.blobs().read(Layout.manifest(id), Limits.MANIFEST_BYTES);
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
      manifest(id);
      return true;
    } catch (CorruptCheckpointException | UnsupportedFormatException e) {
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }

  /** Returns whether there are files that neither a manifest nor a mark accounts for. */
  public boolean hasLostManifest(String id) throws IOException {
    // A listing is no snapshot, and a commit in between could hide both blobs from it. So look
    // again, in the order in which they come and go.
    return store.backend().children(Layout.directory(id)).contains(Layout.FILES)
        && UnfinishedMarker.read(store, id).isEmpty()
        && !isCommitted(id)
        && PinState.read(store, id) != PinState.CONDEMNED
        && UnfinishedMarker.read(store, id).isEmpty()
        && !store.backend().children(Layout.files(id)).isEmpty();
  }

  /** Returns whether an id is a symbolic link, behind which a moved checkpoint would go unseen. */
  public boolean isLink(String id) throws IOException {
    try {
      store.backend().localPath(Layout.directory(id));
      return false;
    } catch (FileSystemLoopException e) {
      return true;
    }
  }

  public CorruptCheckpointException lostManifest(String id) {
    return new CorruptCheckpointException(
        Layout.MANIFEST + " in " + store.describe(id) + " is missing, or is still being copied in");
  }

  CheckpointNotFoundException notFound(String id) {
    return new CheckpointNotFoundException(
        "There is no checkpoint " + id + " in " + store.location());
  }

  public Entry entry(String id) throws IOException {
    return withNotes(manifest(id).metadata());
  }

  public Entry withNotes(StorageMetadata metadata) throws IOException {
    Notes notes = Notes.read(store, metadata.storageId());
    return new Entry(notes.applyTo(metadata), notes, false);
  }

  /**
   * Reads a checkpoint for a listing. No store can make a manifest's creation depend on other
   * blobs, so a paused writer's can land after its files were swept. That leaves no files, or a
   * deleter's traces, and those are the two cases in which the files are looked at.
   */
  private Entry inspect(String id) throws IOException {
    List<String> children = store.backend().children(Layout.directory(id));
    if (!children.contains(Layout.MANIFEST)) {
      throw notFound(id);
    }
    // Notes first: a deleter removes its note last, so after the manifest it could be missed.
    Notes notes = children.contains(Layout.NOTES) ? Notes.read(store, id) : Notes.NONE;
    Manifest manifest = manifest(id);
    boolean condemned = notes.fate() == PinState.CONDEMNED;
    if ((condemned || !children.contains(Layout.FILES)) && !hasAllFiles(manifest)) {
      manifest(id); // An ordinary deletion has removed this by now, and that is no damage.
      throw new CorruptCheckpointException(
          store.describe(id) + " is damaged: it has a manifest, but its files are missing");
    }
    return new Entry(notes.applyTo(manifest.metadata()), notes, condemned);
  }

  public boolean hasAllFiles(Manifest manifest) throws IOException {
    String id = manifest.id();
    return manifest.files().isEmpty()
        || Set.copyOf(store.blobs().keysUnder(Layout.files(id)))
            .containsAll(
                manifest.files().keySet().stream().map(name -> Layout.file(id, name)).toList());
  }

  public Survey survey(List<String> ids) throws IOException {
    Queue<Entry> entries = new ConcurrentLinkedQueue<>();
    Queue<String> others = new ConcurrentLinkedQueue<>();
    SortedMap<String, IOException> unreadable = new ConcurrentSkipListMap<>();
    store
        .workers()
        .forEach(
            ids,
            id -> {
              try {
                entries.add(inspect(id));
              } catch (CheckpointNotFoundException e) {
                others.add(id);
              } catch (CorruptCheckpointException | UnsupportedFormatException e) {
                unreadable.put(id, e);
              }
            });
    return new Survey(oldestFirst(entries), unreadable, List.copyOf(others));
  }

  /** Returns the readable checkpoints among these ids, oldest first, and warns of the others. */
  public List<StorageMetadata> list(List<String> ids) throws IOException {
    Survey survey = survey(ids);
    survey.unreadable().values().forEach(e -> log.warn("Not listed: {}", e.getMessage()));
    return survey.entries().stream().map(Entry::metadata).toList();
  }

  /** Orders by time, except that a run's checkpoints keep their commit order among themselves. */
  public static List<Entry> oldestFirst(Collection<Entry> entries) {
    List<Entry> ordered = new ArrayList<>(entries);
    ordered.sort(
        Comparator.comparing((Entry entry) -> entry.metadata().createdAt())
            .thenComparing(Entry::id));
    Map<String, TreeMap<RunId, Entry>> runs = new HashMap<>();
    Map<Integer, TreeMap<RunId, Entry>> places = new TreeMap<>();
    for (int i = 0; i < ordered.size(); i++) {
      Optional<RunId> id = RunId.parse(ordered.get(i).id());
      if (id.isPresent()) {
        places.put(i, runs.computeIfAbsent(id.get().run(), run -> new TreeMap<>()));
        requireNonNull(places.get(i)).put(id.get(), ordered.get(i));
      }
    }
    places.forEach((i, run) -> ordered.set(i, requireNonNull(run.pollFirstEntry()).getValue()));
    return ordered;
  }
}
