package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The files and description that one process contributes to a checkpoint. It commits nothing. */
final class DraftFiles implements Draft {
  /** A large file is parallel in itself and holds buffers, so only a few move at once. */
  private static final int LARGE_FILES_AT_ONCE = 4;

  /** A file to copy in from elsewhere. */
  record Incoming(String name, long size, Opener source) {}

  /** Opens a file's bytes when its turn has come. */
  interface Opener {
    ReadableByteChannel open() throws IOException;
  }

  private final Root root;
  private final String id;
  private final boolean shared;
  private final StorageMetadata.Builder description;
  private final Map<String, FileUpload> uploads = new LinkedHashMap<>();
  private final Set<String> directories = new HashSet<>();
  private @Nullable Path directory;
  private @Nullable Stage stage;
  private boolean ended;

  /**
   * Starts with no files.
   *
   * @param shared whether other ranks write into the same checkpoint
   */
  DraftFiles(Root root, StorageMetadata description, boolean shared) {
    this.root = root;
    this.id = description.storageId();
    this.shared = shared;
    this.description = description.toBuilder();
  }

  @Override
  public String storageId() {
    return id;
  }

  @Override
  public synchronized Path path() throws IOException {
    checkOpen();
    if (directory == null) {
      // Ranks get a directory each, or one could overwrite another's file unnoticed.
      String prefix = shared ? Layout.ranks(id) + Root.newNonce() + "/" : Layout.files(id);
      Optional<Path> inStore = root.backend().localPath(prefix);
      if (inStore.isPresent()) {
        directory = Files.createDirectories(inStore.get());
      } else {
        stage = Stage.open(root.options().stagingDirectory());
        directory = stage.path();
      }
    }
    return directory;
  }

  @Override
  public WritableByteChannel newChannel(String name) throws IOException {
    return open(name, -1);
  }

  @Override
  public WritableByteChannel newChannel(String name, long size) throws IOException {
    if (size < 0) {
      throw new IllegalArgumentException("The size of " + name + " is negative: " + size);
    }
    return open(name, size);
  }

  private FileUpload open(String name, long size) throws IOException {
    return register(name, size, true).open();
  }

  private synchronized FileUpload register(String name, long size, boolean byCaller) {
    if (byCaller) {
      checkOpen();
    }
    Names.checkResource(name);
    Names.checkCount(uploads.size() + 1);
    FileUpload upload = new FileUpload(root, id, name, size, shared);
    if (name.endsWith("/") || uploads.putIfAbsent(name, upload) != null) {
      throw new IllegalArgumentException(
          "The name " + Names.quote(name) + " is a directory's, or is in " + id + " already");
    }
    return upload;
  }

  @Override
  public Draft write(String name, byte[] content) throws IOException {
    try (WritableByteChannel channel = newChannel(name, content.length)) {
      channel.write(ByteBuffer.wrap(content));
    }
    return this;
  }

  @Override
  public Draft addAll(Path source) throws IOException {
    checkOpen();
    Optional<Path> own = root.backend().localPath(Layout.directory(id));
    try {
      if (own.isPresent() && own.get().toRealPath().startsWith(source.toRealPath())) {
        throw new IllegalArgumentException("The store " + root.location() + " lies inside it");
      }
      copyIn(LocalTree.scan(source));
    } catch (IllegalArgumentException | FileSystemException e) {
      throw new IOException("Cannot store " + source + ": " + LocalFiles.reason(e), e);
    }
    return this;
  }

  private void copyIn(LocalTree tree) throws IOException {
    Names.checkResources(tree.names());
    copyIn(
        tree.directories(),
        tree.files().stream()
            .map(
                file ->
                    new Incoming(
                        file.name(), file.size(), () -> Files.newByteChannel(file.content())))
            .toList());
  }

  void copyIn(List<String> newDirectories, List<Incoming> files) throws IOException {
    List<FileUpload> targets = new ArrayList<>();
    synchronized (this) {
      directories.addAll(newDirectories);
      // All are registered first, so that a failure part-way also fails the commit.
      files.forEach(file -> targets.add(register(file.name(), file.size(), false)));
    }
    Progress progress = root.options().progress(id, files.stream().mapToLong(Incoming::size).sum());
    Workers.Task<Integer> copy = i -> copy(files.get(i), targets.get(i), progress);
    List<Integer> all = IntStream.range(0, files.size()).boxed().toList();
    Predicate<Integer> large = i -> files.get(i).size() > StoredFile.BLOCK_SIZE;
    root.workers()
        .forEachFile(all.stream().filter(large.negate()).toList(), i -> files.get(i).size(), copy);
    root.workers().forEach(all.stream().filter(large).toList(), LARGE_FILES_AT_ONCE, copy);
  }

  private static void copy(Incoming file, FileUpload target, Progress progress) throws IOException {
    try (ReadableByteChannel source = file.source().open();
        Closeable unused = target::abandon;
        Scratch scratch = new Scratch()) {
      target.open();
      ByteBuffer buffer = scratch.take(Scratch.SIZE);
      while (source.read(buffer.clear()) >= 0) {
        progress.add(target.write(buffer.flip()));
      }
      target.close();
    }
  }

  @Override
  public Draft label(String key, String value) {
    return describe(builder -> builder.label(key, value));
  }

  @Override
  public Draft metric(String name, double value) {
    return describe(builder -> builder.metric(name, value));
  }

  @Override
  public Draft framework(String framework) {
    return describe(builder -> builder.framework(framework));
  }

  @Override
  public Draft format(String format) {
    return describe(builder -> builder.format(format));
  }

  synchronized Draft describe(Consumer<StorageMetadata.Builder> change) {
    checkOpen();
    change.accept(description);
    return this;
  }

  private synchronized void checkOpen() {
    if (ended) {
      throw new IllegalStateException(root.describe(id) + " is committed or discarded already");
    }
  }

  /**
   * Makes every file durable in the store, and returns the record of them.
   *
   * @throws IllegalArgumentException if the names break the format's rules
   */
  Manifest seal(String nonce) throws IOException {
    Path local;
    boolean staged;
    synchronized (this) {
      checkOpen();
      ended = true;
      local = directory;
      staged = stage != null;
      if (stage != null) {
        stage.checkHeld();
      }
    }
    List<StoredFile> files = uploaded();
    if (local != null && staged) {
      copyIn(LocalTree.scan(local));
      files = uploaded();
    } else if (local != null) {
      LocalTree tree = LocalTree.scan(local);
      Names.checkResources(tree.names());
      directories.addAll(tree.directories());
      List<StoredFile> found =
          InPlaceFiles.seal(root, tree, root.options().progress(id, tree.totalBytes()));
      if (shared) {
        root.workers().forEach(tree.files(), this::moveIn);
        files.addAll(found);
      } else {
        // The streamed files are in this directory too, and the caller may have changed them.
        files = found;
      }
    }
    Manifest manifest = Manifest.of(nonce, description.build(), directories, files);
    for (String name : directories) {
      Optional<Path> inStore = root.backend().localPath(Layout.file(id, name));
      if (inStore.isPresent()) {
        Files.createDirectories(inStore.get());
      }
    }
    root.backend().sync(Layout.directory(id));
    return manifest;
  }

  private synchronized List<StoredFile> uploaded() throws IOException {
    List<StoredFile> files = new ArrayList<>();
    for (FileUpload upload : uploads.values()) {
      files.add(upload.result());
    }
    return files;
  }

  /**
   * Moves a synced file from this rank's directory to its place, unless another rank's is there.
   */
  private void moveIn(LocalTree.Source file) throws IOException {
    Path target = root.backend().localPath(Layout.file(id, file.name())).orElseThrow();
    Files.createDirectories(requireNonNull(target.getParent()));
    try {
      Files.move(file.path(), target);
    } catch (FileAlreadyExistsException e) {
      return;
    } catch (FileSystemException e) {
      if (!LocalFiles.meansUnsupported(e)) {
        throw e;
      }
      copy(
          new Incoming(file.name(), file.size(), () -> Files.newByteChannel(file.path())),
          new FileUpload(root, id, file.name(), file.size(), true),
          Progress.NONE);
    }
  }

  /** Ends any stream that is still open, and removes the staging directory. */
  synchronized void release() throws IOException {
    ended = true;
    try (Stage staged = stage) {
      stage = null;
      for (FileUpload upload : uploads.values()) {
        upload.abandon();
      }
      if (shared && staged == null && directory != null) {
        Stage.deleteTree(directory);
      }
    }
  }
}
