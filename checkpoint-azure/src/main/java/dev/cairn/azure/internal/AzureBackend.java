package dev.cairn.azure.internal;

import com.azure.core.http.rest.PagedIterable;
import com.azure.core.http.rest.PagedResponse;
import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.models.BlobItem;
import com.azure.storage.blob.models.BlobItemProperties;
import com.azure.storage.blob.models.BlobListDetails;
import com.azure.storage.blob.models.ListBlobsOptions;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Pages;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Retries;
import dev.cairn.spi.Transfers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.util.Collection;
import java.util.List;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;

/** Blobs as Azure's block blobs. */
final class AzureBackend implements Backend {
  private final Container container;
  private final Transfers transfers;
  private final Directories directories;
  private final int concurrency;

  AzureBackend(Container container, Transfers transfers, int concurrency) {
    this.container = container;
    this.transfers = transfers;
    this.directories = new Directories(container);
    this.concurrency = concurrency;
  }

  @Override
  public String location() {
    return container.uri().toString();
  }

  @Override
  public BlobWriter write(String key, long size) {
    return transfers.writer(new BlockUpload(container, key), size);
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    return new BlobCopy(container, source, key).run();
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(content);
    AtomicInteger tries = new AtomicInteger();
    try {
      new BlockUpload(container, key)
          .create(bytes, Transfers.crc32c(bytes), tries::incrementAndGet);
      return true;
    } catch (IOException e) {
      if (Refusal.of(e).isTaken()) {
        return false;
      }
      // Any try before the last may still land, and a user's client hides its own.
      boolean certain =
          tries.get() == 1
              && !container.usersClient()
              && Refusal.of(e).kind() == Retries.Failure.FINAL;
      throw certain ? new WriteRefusedException(LocalFiles.reason(e), e) : e;
    }
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    return transfers.read(
        (from, count) -> RangeStream.open(container, key, from, count), offset, length);
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return list(prefix, true, Integer.MAX_VALUE).stream()
        .map(item -> keyOf(item).substring(prefix.length()))
        .filter(name -> !name.isEmpty())
        .distinct()
        .toList();
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    NavigableMap<String, BlobInfo> found = new TreeMap<>();
    for (BlobItem item : list(prefix, false, Integer.MAX_VALUE)) {
      BlobItemProperties properties = item.getProperties();
      found.put(
          keyOf(item),
          new BlobInfo(
              keyOf(item),
              properties.getContentLength(),
              properties.getLastModified().toInstant()));
    }
    found.remove("");
    return found.values().stream()
        .filter(
            blob ->
                !blob.key().endsWith("/")
                    || !Objects.requireNonNullElse(found.higherKey(blob.key()), "")
                        .startsWith(blob.key()))
        .toList();
  }

  @Override
  public Optional<List<String>> keys(String start, int limit) throws IOException {
    List<BlobItem> items = list(start, false, limit);
    return items.size() > limit
        ? Optional.empty()
        : Optional.of(
            items.stream()
                .filter(item -> !Directories.isDirectory(item.getMetadata()))
                .map(this::keyOf)
                .toList());
  }

  private String keyOf(BlobItem item) {
    String key = item.getName().substring(container.blobName("").length());
    return Directories.isDirectory(item.getMetadata()) && !key.endsWith("/") ? key + "/" : key;
  }

  /** Lists until the end, or until there are more entries than the limit. */
  private List<BlobItem> list(String prefix, boolean oneLevel, int limit) throws IOException {
    ListBlobsOptions options =
        new ListBlobsOptions()
            .setPrefix(container.blobName(prefix))
            .setDetails(new BlobListDetails().setRetrieveMetadata(true));
    BlobContainerClient client = container.client();
    Pages.Request<PagedResponse<BlobItem>> request =
        previous ->
            container.call(
                "list",
                prefix,
                context -> {
                  PagedIterable<BlobItem> all =
                      oneLevel
                          ? client.listBlobsByHierarchy("/", options, null)
                          : client.listBlobs(options, null);
                  return (previous == null
                          ? all.iterableByPage()
                          : all.iterableByPage(previous.getContinuationToken()))
                      .iterator()
                      .next();
                });
    return new Pages<>(request, page -> Pages.leadsOn(page.getContinuationToken()))
        .list(limit, page -> page.getValue().stream());
  }

  /** One request for each key, because an account with a hierarchical namespace takes no batch. */
  @Override
  public void delete(Collection<String> keys) throws IOException {
    transfers.forEach(keys, key -> container.delete(key, null));
    directories.prune(keys);
  }

  @Override
  public List<String> hiddenCosts() {
    return List.copyOf(container.costs());
  }

  @Override
  public int parallelism() {
    return concurrency;
  }

  @Override
  public void close() {
    transfers.close();
  }
}
