package dev.cairn.gcs.internal;

import com.google.cloud.storage.Storage;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.UUID;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One object's upload, as parts that are composed and then deleted. The parts lie beside the
 * object, so whatever a kill leaves of them goes with the unfinished checkpoint.
 */
final class CompositeUpload implements Transfers.Upload {
  private static final int MAX_SOURCES = 32;

  private final Bucket bucket;
  private final String key;
  private final Transfers transfers;
  private final Transfers.Task<String> deleter;
  private final String partPrefix;
  private final SortedMap<Integer, String> parts = new ConcurrentSkipListMap<>();
  private final List<String> joins = new ArrayList<>();

  CompositeUpload(Bucket bucket, String key, Transfers transfers, Transfers.Task<String> deleter) {
    this.bucket = bucket;
    this.key = key;
    this.transfers = transfers;
    this.deleter = deleter;
    this.partPrefix =
        key.substring(0, key.lastIndexOf('/') + 1) + ".cairn-part-" + UUID.randomUUID() + "-";
  }

  @Override
  public void putWhole(ByteBuffer content, int crc32c) throws IOException {
    put(key, content, crc32c);
  }

  private void put(String name, ByteBuffer content, int crc32c) throws IOException {
    if (!bucket.create(name, bucket.storageClass(), content, crc32c, () -> {})) {
      bucket.requireOwn(name, content.limit(), crc32c);
    }
  }

  @Override
  public void begin() {}

  @Override
  public void putPart(int number, ByteBuffer content, int crc32c) throws IOException {
    parts.put(number, partPrefix + number);
    put(partPrefix + number, content, crc32c);
  }

  @Override
  public void complete(long size, int crc32c) throws IOException {
    List<String> sources = List.copyOf(parts.values());
    while (sources.size() > MAX_SOURCES) {
      Map<String, List<String>> level = new LinkedHashMap<>();
      for (int first = 0; first < sources.size(); first += MAX_SOURCES) {
        joins.add(partPrefix + "join" + joins.size());
        level.put(
            joins.get(joins.size() - 1),
            sources.subList(first, Math.min(sources.size(), first + MAX_SOURCES)));
      }
      transfers.forEach(level.entrySet(), join -> compose(join.getKey(), null, join.getValue()));
      sources = List.copyOf(level.keySet());
    }
    if (!compose(key, Transfers.base64(crc32c), sources)) {
      bucket.requireOwn(key, size, crc32c);
    }
    // A server that does not know how to delete the sources ignores that wish.
    if (exists(sources.get(0))) {
      abort();
    }
  }

  private boolean exists(String name) throws IOException {
    return bucket.call("read", name, () -> bucket.client().get(bucket.id(name))) != null;
  }

  /**
   * Returns false if the target exists. The server deletes the sources, and soft delete does not
   * keep them.
   */
  private boolean compose(String target, @Nullable String crc32c, List<String> sources)
      throws IOException {
    Storage.ComposeRequest request =
        Storage.ComposeRequest.newBuilder()
            .addSource(sources.stream().map(bucket::objectName).toList())
            .setTarget(bucket.describe(target, null).setCrc32c(crc32c).build())
            .setTargetOptions(bucket.onlyIfAbsent())
            .setDeleteSourceObjects(true)
            .build();
    try {
      String stored =
          bucket.call("compose", target, () -> bucket.client().compose(request)).getCrc32c();
      if (crc32c != null && !crc32c.equals(stored)) {
        throw bucket.changedOnTheWay(target);
      }
      return true;
    } catch (IOException e) {
      // If the first reply was lost, the retry finds that its own success has taken the sources.
      if (Failures.status(e) == Bucket.PRECONDITION_FAILED
          || (Failures.status(e) == 404 && exists(target))) {
        return false;
      }
      throw e;
    }
  }

  @Override
  public void abort() throws IOException {
    transfers.forEach(Stream.concat(parts.values().stream(), joins.stream()).toList(), deleter);
  }
}
