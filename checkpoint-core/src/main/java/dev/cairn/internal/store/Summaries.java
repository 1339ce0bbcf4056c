package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The metadata of a long run's checkpoints, a page for each stretch of its series. In a bucket, a
 * listing would otherwise take a request for each manifest.
 *
 * <p>They only save time. What exists, and what notes it has, is always taken from the store, and
 * nothing that resumes or deletes reads them. A page that is missing or damaged is passed over.
 */
public record Summaries(OpenStore store) {
  private static final Logger log = LoggerFactory.getLogger(Summaries.class);
  private static final int COMMITS_PER_PAGE = 128;

  /** A page for fewer checkpoints saves too little. */
  private static final int LEAST_KEPT = 32;

  /** A writer also makes up for pages that a kill, or an earlier release, has left out. */
  private static final int PAGES_AT_ONCE = 4;

  private static final int MOST_ENTRY_CHARS = 32 << 10;
  private static final int MOST_PAGE_BYTES = 16 << 20;

  /** No JSON text holds this character. */
  private static final String SEPARATOR = "\u001e";

  private static String directory(String run) {
    return Layout.claims(run) + "summaries/";
  }

  private static String keyOf(RunId id) {
    return directory(id.run()) + (id.sequence() - 1) / COMMITS_PER_PAGE;
  }

  /** Returns the ids on each page that has enough of them, the oldest page first. */
  private static Map<String, List<String>> pages(Stream<RunId> ids) {
    Map<String, List<String>> pages = new LinkedHashMap<>();
    ids.sorted()
        .forEach(id -> pages.computeIfAbsent(keyOf(id), key -> new ArrayList<>()).add(id.id()));
    pages.values().removeIf(page -> page.size() < LEAST_KEPT);
    return pages;
  }

  /**
   * Writes the page that a commit completes, if it does, and removes those that retention has
   * emptied.
   */
  public void afterCommit(RunId committed, List<RunId> series) throws IOException {
    String directory = directory(committed.run());
    if (committed.sequence() % COMMITS_PER_PAGE != 0
        || store.backend().localPath(directory).isPresent()) {
      return;
    }
    Map<String, List<String>> wanted =
        pages(series.stream().filter(id -> id.sequence() <= committed.sequence()));
    List<String> present =
        store.backend().names(directory).stream().map(directory::concat).toList();
    List<String> missing = wanted.keySet().stream().filter(key -> !present.contains(key)).toList();
    for (String key :
        missing.subList(Math.max(0, missing.size() - PAGES_AT_ONCE), missing.size())) {
      write(key, requireNonNull(wanted.get(key)));
    }
    store.backend().delete(present.stream().filter(key -> !wanted.containsKey(key)).toList());
  }

  private void write(String key, List<String> ids) throws IOException {
    ByteArrayOutputStream page = new ByteArrayOutputStream();
    try (OutputStream out = new GZIPOutputStream(page)) {
      for (String json : store.workers().map(ids, this::describe)) {
        if (!json.isEmpty() && json.length() <= MOST_ENTRY_CHARS) {
          out.write((json + SEPARATOR).getBytes(UTF_8));
        }
      }
    }
    store.backend().createIfAbsent(key, page.toByteArray());
  }

  private String describe(String id) throws IOException {
    try {
      return new Catalog(store).manifest(id).metadata().toJson();
    } catch (CheckpointNotFoundException
        | CorruptCheckpointException
        | UnsupportedFormatException e) {
      return "";
    }
  }

  /** Returns what the pages say of these ids, and perhaps of others. */
  Map<String, StorageMetadata> of(Collection<String> ids) throws IOException {
    Map<String, StorageMetadata> known = new ConcurrentHashMap<>();
    store
        .workers()
        .forEach(
            pages(ids.stream().flatMap(id -> RunId.parseManaged(id).stream())).keySet(),
            key -> read(key).forEach(each -> known.put(each.storageId(), each)));
    return known;
  }

  private List<StorageMetadata> read(String key) {
    try {
      Optional<byte[]> page = store.blobs().read(key, MOST_PAGE_BYTES);
      if (page.isEmpty()) {
        return List.of();
      }
      try (InputStream in = new GZIPInputStream(new ByteArrayInputStream(page.get()))) {
        String text = new String(in.readNBytes(MOST_PAGE_BYTES), UTF_8);
        return Pattern.compile(SEPARATOR)
            .splitAsStream(text)
            .map(StorageMetadata::fromJson)
            .toList();
      }
    } catch (IOException | IllegalArgumentException e) {
      log.debug("Cannot use {}", store.describe(key), e);
      return List.of();
    }
  }
}
