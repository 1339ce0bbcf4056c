package dev.cairn.internal.store;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.FutureTask;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The readable checkpoints oldest first, the unreadable ones, and the ids that are neither. */
public record Survey(
    List<CatalogEntry> entries, SortedMap<String, IOException> unreadable, List<String> others) {
  private static final Logger log = LoggerFactory.getLogger(Survey.class);

  public static Survey of(OpenStore store, Predicate<String> include) throws IOException {
    return of(store, new Catalog(store).ids().stream().filter(include).toList(), id -> null);
  }

  public static Survey ofRun(OpenStore store, String run) throws IOException {
    return of(store, new Catalog(store).members(run).stream().map(RunId::id).toList(), id -> null);
  }

  /** Lists the root for a reader, who does not need each manifest to be read and checked. */
  public static List<StorageMetadata> listAll(OpenStore store) throws IOException {
    return summarized(store, new Catalog(store).ids());
  }

  /** Lists a run as {@link #listAll} does. */
  public static List<StorageMetadata> listRun(OpenStore store, String run) throws IOException {
    return summarized(store, new Catalog(store).members(run).stream().map(RunId::id).toList());
  }

  private static List<StorageMetadata> summarized(OpenStore store, List<String> ids)
      throws IOException {
    FutureTask<Map<String, StorageMetadata>> known =
        store.workers().start(() -> new Summaries(store).of(ids));
    Set<String> plain = PlainIds.among(store, ids);
    return of(store, ids, store.workers().join(known)::get, plain).listing();
  }

  /** Looks at these ids, and reads only the manifests that are not known already. */
  public static Survey of(
      OpenStore store, List<String> ids, Function<String, @Nullable StorageMetadata> known)
      throws IOException {
    return of(store, ids, known, PlainIds.among(store, ids));
  }

  /** Looks at these ids, of which some have just been found to be {@linkplain PlainIds plain}. */
  public static Survey of(
      OpenStore store,
      List<String> ids,
      Function<String, @Nullable StorageMetadata> known,
      Set<String> plain)
      throws IOException {
    Queue<CatalogEntry> entries = new ConcurrentLinkedQueue<>();
    Queue<String> others = new ConcurrentLinkedQueue<>();
    SortedMap<String, IOException> unreadable = new ConcurrentSkipListMap<>();
    Queue<IOException> refusals = new ConcurrentLinkedQueue<>();
    Io.Task<String> inspect =
        id -> {
          try {
            Catalog catalog = new Catalog(store);
            entries.add(
                plain.contains(id)
                    ? catalog.plain(id, known.apply(id))
                    : catalog.inspect(id, known.apply(id)));
          } catch (CheckpointNotFoundException e) {
            others.add(id);
          } catch (CorruptCheckpointException | UnsupportedFormatException e) {
            unreadable.put(id, e);
          } catch (FileSystemException e) {
            unreadable.put(id, e);
            refusals.add(e);
          }
        };
    store.workers().forEach(ids, inspect);
    if (entries.isEmpty() && !refusals.isEmpty()) {
      // Then it is the store that cannot be read, and an empty list would pass for an empty store.
      throw refusals.remove();
    }
    return new Survey(CatalogEntry.oldestFirst(entries), unreadable, List.copyOf(others));
  }

  /** Throws if a checkpoint could not be read for another reason than damage or its format. */
  public Survey complete() throws IOException {
    for (IOException problem : unreadable.values()) {
      if (problem instanceof FileSystemException) {
        throw problem;
      }
    }
    return this;
  }

  public List<StorageMetadata> metadata() {
    return entries.stream().map(CatalogEntry::metadata).toList();
  }

  /** Returns the readable checkpoints, and warns of the others. */
  public List<StorageMetadata> listing() {
    unreadable.values().forEach(e -> log.warn("Not listed: {}", LocalFiles.reason(e)));
    return metadata();
  }
}
