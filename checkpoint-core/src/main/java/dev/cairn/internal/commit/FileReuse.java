package dev.cairn.internal.commit;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.KmsKeys;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.CopySource;
import java.io.File;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes files over from committed checkpoints of the same store into one draft.
 *
 * <p>Hard links share their damage. So a run's new checkpoint never shares a file with its
 * <em>fallback</em>, the checkpoint that a resume would try next. It links to a {@linkplain Twins
 * twin} that the fallback does not share, or else gets a copy of its own. Two copies then take
 * turns.
 */
public final class FileReuse {
  /** Stands for a fallback that could be any checkpoint. */
  public static final String UNKNOWN_FALLBACK = "_unknown";

  /** What a bucket or a cluster does whose {@code copy} has declined. */
  public static final String NO_COPIES =
      "does not copy on the server, so each reused file is read and written again by this machine";

  private static final Logger log = LoggerFactory.getLogger(FileReuse.class);

  private record Source(String key, StoredFile file, Io.Action check) implements CopySource {
    @Override
    public long size() {
      return file.size();
    }

    @Override
    public int crc32c() {
      return file.checksum();
    }

    @Override
    public void verify() throws IOException {
      check.run();
    }
  }

  private final OpenStore store;
  private final String id;
  private final Uploads uploads;
  private final Map<String, OpenCheckpoint> opened = new ConcurrentHashMap<>();

  /**
   * Links wait here until the draft is sealed. In their places, a caller who writes to the draft's
   * directory could change the earlier checkpoint through them.
   */
  private final String waitingRoom;

  private final Queue<StoredFile> waiting = new ConcurrentLinkedQueue<>();
  private Twins twins = new Twins();
  private boolean readsLinks = true;
  private Io.Call<String> fallback = () -> "";

  FileReuse(OpenStore store, String id, Uploads uploads) {
    this.store = store;
    this.id = id;
    this.uploads = uploads;
    this.waitingRoom = Layout.scratch(id);
  }

  /**
   * Makes this a run's draft. The fallback is an id, or empty if no other checkpoint will be kept.
   */
  public void keepApartFrom(Io.Call<String> fallback, Twins twins) {
    this.fallback = fallback;
    this.twins = twins;
  }

  /** Has this draft share no file, and so no later damage, with any other checkpoint. */
  public void keepApartFromAll() {
    fallback = () -> UNKNOWN_FALLBACK;
  }

  /**
   * Has files linked unread, for a draft that replaces its source, and so has no damage that was
   * not there.
   */
  public void linkUnread() {
    readsLinks = false;
  }

  /** Takes a file over. If the source is damaged or gone, the name stays free. */
  void take(String sourceId, String name) throws IOException {
    OpenCheckpoint source = opened.get(Names.checkId(sourceId));
    if (source == null) {
      source = new OpenCheckpoint(store, sourceId).in(store.direct());
      KmsKeys.refuseToLose(store, sourceId, store);
      opened.put(sourceId, source);
    }
    StoredFile file = source.file(name);
    uploads.checkFree(name);
    try {
      if (!copyInStore(source.manifest(), file, twins.join(id, sourceId, name))) {
        // Once the stream has begun, other ranks that write this name rely on it.
        source.verify(name::equals);
        if (store.backend().localPath(waitingRoom).isEmpty()) {
          store.warnOnce(store.location() + " " + NO_COPIES);
        }
        uploads.copyIn(List.of(), List.of(Uploads.Incoming.of(source, file)));
      }
    } catch (IOException e) {
      twins.leave(name);
      throw e;
    }
  }

  /** Copies files of a checkpoint in any store, and streams those that this store cannot copy. */
  public void takeAll(OpenCheckpoint source, List<String> directories, List<StoredFile> files)
      throws IOException {
    KmsKeys.refuseToLose(source.store(), source.id(), store);
    transfer(source, directories, files);
  }

  /** Copies a run's checkpoint back from its mirror. It came from here, so it needs no key here. */
  public void takeBack(OpenCheckpoint mirrored) throws IOException {
    transfer(mirrored, mirrored.manifest().directories(), mirrored.files(name -> true));
  }

  private void transfer(OpenCheckpoint source, List<String> directories, List<StoredFile> files)
      throws IOException {
    Set<String> copied = ConcurrentHashMap.newKeySet();
    if (source.store().location().equals(store.location())) {
      store
          .workers()
          .forEachFile(
              files,
              StoredFile::size,
              file -> {
                if (copyInStore(source.manifest(), file, List.of(source.id()))) {
                  copied.add(file.name());
                }
              });
    }
    uploads.copyIn(
        directories,
        files.stream()
            .filter(file -> !copied.contains(file.name()))
            .map(file -> Uploads.Incoming.of(source, file))
            .toList());
  }

  /**
   * Keeps those files of a killed copy that are whole, removes the rest, and returns what is
   * missing.
   */
  public List<StoredFile> salvage(Manifest manifest) throws IOException {
    Set<String> left = ConcurrentHashMap.newKeySet();
    left.addAll(store.blobs().keysUnder(Layout.files(id)));
    Queue<StoredFile> missing = new ConcurrentLinkedQueue<>();
    store
        .workers()
        .forEachFile(
            List.copyOf(manifest.files().values()),
            StoredFile::size,
            file -> {
              String key = Layout.file(id, file.name());
              if (left.contains(key) && isWhole(manifest, file)) {
                uploads.register(file.name(), file.size(), StoredFile.BLOCK_SIZE).adopt(file);
                left.remove(key);
              } else {
                missing.add(file);
              }
            });
    store.backend().delete(left);
    return List.copyOf(missing);
  }

  private boolean isWhole(Manifest manifest, StoredFile file) throws IOException {
    try {
      OpenCheckpoint.verify(store.direct(), manifest, id, file);
    } catch (CorruptCheckpointException | CheckpointNotFoundException e) {
      return false;
    }
    Optional<Path> local = store.backend().localPath(Layout.file(id, file.name()));
    if (local.isPresent()) {
      LocalFiles.freshen(local.get());
      // The kill may have come before its sync.
      try (FileChannel channel =
          FileChannel.open(
              local.get(),
              File.separatorChar == '\\' ? StandardOpenOption.WRITE : StandardOpenOption.READ)) {
        channel.force(true);
      }
    }
    return true;
  }

  private boolean copyInStore(Manifest manifest, StoredFile file, List<String> candidates)
      throws IOException {
    String name = file.name();
    boolean local = store.backend().localPath(waitingRoom).isPresent();
    String apart = local ? fallback.call() : "";
    String key = local ? waitingRoom + name : Layout.file(id, name);
    FileUpload upload = uploads.register(name, file.size(), StoredFile.BLOCK_SIZE);
    for (String twin : candidates) {
      Source source =
          new Source(
              Layout.file(twin, name),
              file,
              () -> {
                if (readsLinks || !local) {
                  OpenCheckpoint.verify(store.direct(), manifest, twin, file);
                }
              });
      try {
        if (!shares(twin, apart, name) && store.backend().copy(source, key)) {
          if (local) {
            waiting.add(file);
          }
          upload.adopt(file);
          return true;
        }
      } catch (CorruptCheckpointException e) {
        log.warn("{}. It is not taken over from there", LocalFiles.reason(e));
      } catch (CheckpointNotFoundException e) {
        log.debug("{} is gone", twin, e);
      } catch (IOException | RuntimeException e) {
        upload.fail(e);
        upload.adopt(file);
        return true;
      }
    }
    uploads.withdraw(name);
    return false;
  }

  private boolean shares(String one, String other, String name) throws IOException {
    if (other.isEmpty() || other.equals(UNKNOWN_FALLBACK)) {
      return !other.isEmpty();
    }
    try {
      Path first = store.backend().localPath(Layout.file(one, name)).orElseThrow();
      Path second = store.backend().localPath(Layout.file(other, name)).orElseThrow();
      return Files.isSameFile(first, second);
    } catch (NoSuchFileException | FileSystemLoopException e) {
      return false;
    }
  }

  /** Returns the files that are not in their places yet. */
  List<StoredFile> waiting() {
    return List.copyOf(waiting);
  }

  /** Puts the links in their places. Not every mount can rename. */
  void place(boolean shared) throws IOException {
    store
        .workers()
        .forEach(
            waiting(),
            file -> {
              try {
                if (!store
                    .backend()
                    .copy(
                        new Source(waitingRoom + file.name(), file, () -> {}),
                        Layout.file(id, file.name()))) {
                  throw new IOException(
                      "Cannot commit %s: the link to %s was removed, or cannot be made"
                          .formatted(store.describe(id), file.name()));
                }
              } catch (FileAlreadyExistsException e) {
                if (!shared) {
                  throw new IOException(
                      "Cannot commit %s: %s was both reused and written"
                          .formatted(store.describe(id), file.name()),
                      e);
                }
              }
            });
    clear();
  }

  void clear() throws IOException {
    if (!waiting.isEmpty()) {
      store.backend().delete(waiting.stream().map(file -> waitingRoom + file.name()).toList());
      waiting.clear();
    }
  }
}
