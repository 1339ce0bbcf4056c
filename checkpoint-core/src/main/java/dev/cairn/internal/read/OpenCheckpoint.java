package dev.cairn.internal.read;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.shared.Secrets;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Predicate;

/** A committed checkpoint, open for reading. It remembers what has been verified through it. */
public final class OpenCheckpoint {
  private final OpenStore store;
  private final Manifest manifest;
  private final CatalogEntry entry;
  private final BlockReader reader;

  /** How many open {@link Hold}s there are on it. */
  final AtomicInteger holds = new AtomicInteger();

  public OpenCheckpoint(OpenStore store, String id) throws IOException {
    this(store, new Catalog(store).manifest(id));
  }

  private OpenCheckpoint(OpenStore store, Manifest manifest) throws IOException {
    this(store, manifest, new Catalog(store).withNotes(manifest.metadata()));
  }

  private OpenCheckpoint(OpenStore store, Manifest manifest, CatalogEntry entry) {
    this.store = store;
    this.manifest = manifest;
    this.entry = entry;
    this.reader = new BlockReader(store, manifest);
  }

  /** Returns this checkpoint, to be read through another view of its store. */
  public OpenCheckpoint in(OpenStore view) {
    return new OpenCheckpoint(view, manifest, entry);
  }

  public OpenStore store() {
    return store;
  }

  public Manifest manifest() {
    return manifest;
  }

  public String id() {
    return manifest.id();
  }

  public StorageMetadata metadata() {
    return entry.metadata();
  }

  public Notes notes() {
    return entry.notes();
  }

  public StoredFile file(String name) throws NoSuchFileException {
    StoredFile file = manifest.files().get(name);
    if (file == null) {
      throw new NoSuchFileException(Secrets.hide(name), null, "there is no such file in " + this);
    }
    return file;
  }

  public List<StoredFile> files(Predicate<String> include) {
    return manifest.files().values().stream().filter(file -> include.test(file.name())).toList();
  }

  public ReadableByteChannel newChannel(StoredFile file, long offset, long length) {
    Objects.checkFromIndexSize(offset, length, file.size());
    return new VerifiedChannel(store.workers(), reader, file, offset, offset + length);
  }

  public void read(StoredFile file, long offset, List<ByteBuffer> buffers) throws IOException {
    Scatter scatter = new Scatter(offset, buffers);
    Objects.checkFromToIndex(offset, scatter.end(), file.size());
    if (offset < scatter.end() || file.size() == 0) {
      int endBlock = file.blockAt(Math.max(0, scatter.end() - 1)) + 1;
      List<BlockReader.Span> spans = reader.spans(file, file.blockAt(offset), endBlock);
      store.workers().forEach(spans, span -> reader.read(span, scatter, Progress.NONE));
    }
  }

  /** Verifies a file under an id that should hold the same content as this manifest's. */
  public static void verify(OpenStore store, Manifest manifest, String id, StoredFile file)
      throws IOException {
    BlockReader reader =
        new BlockReader(
            store,
            new Manifest(manifest.nonce(), StorageMetadata.builder(id).build(), manifest.files()));
    reader.verify(reader.spans(List.of(file)));
  }

  public void verify(Predicate<String> include) throws IOException {
    reader.verify(reader.spans(files(include)));
  }

  /** Verifies those parts of these files that no read has verified so far. */
  public void verifyUnread(Collection<StoredFile> files) throws IOException {
    reader.verify(reader.unverified(files));
  }

  BlockReader reader() {
    return reader;
  }

  @Override
  public String toString() {
    return store.describe(id());
  }
}
