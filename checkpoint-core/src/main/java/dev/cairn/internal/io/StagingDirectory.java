package dev.cairn.internal.io;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A private local directory for one scope. It is held by a file lock, which the system releases
 * however the process ends, so the next process can tell what to reclaim.
 */
public final class StagingDirectory implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(StagingDirectory.class);
  private static final Pattern LOCK_NAME = Pattern.compile("(cairn-[0-9a-f-]{36})\\.lock");

  /** For how long a directory that other machines see must have been without a sign of life. */
  private static final Duration SILENCE = Duration.ofHours(1);

  private static final int SIGNS_PER_SILENCE = 12;
  private static final int OPEN_ATTEMPTS = 10;

  // Closing any channel to a file drops all of a process's locks on it, so ours are never probed.
  private static final Set<String> HELD = ConcurrentHashMap.newKeySet();

  private final Path directory;
  private final String name;
  private final FileChannel lock;
  private volatile boolean shared;

  private StagingDirectory(Path parent, String name, FileChannel lock) {
    this.directory = parent.resolve(name);
    this.name = name;
    this.lock = lock;
  }

  public static Path usualParent() {
    String configured = System.getenv().getOrDefault("CAIRN_STAGING_DIR", "");
    if (!configured.isBlank()) {
      return Path.of(configured);
    }
    String user = System.getProperty("user.name", "").replaceAll("[^A-Za-z0-9_-]", "_");
    return Path.of(System.getProperty("java.io.tmpdir"), "cairn-staging-" + user);
  }

  public static StagingDirectory open(Path parent) throws IOException {
    try {
      // First, because what was abandoned may have filled the disk.
      reclaim(Files.createDirectories(parent), abandoned -> {});
      return open(parent, (abandoned, own) -> {});
    } catch (IOException e) {
      throw new IOException(
          "Cannot stage files in %s: %s. Set CAIRN_STAGING_DIR to a writable directory"
              .formatted(parent, LocalFiles.reason(e)),
          e);
    }
  }

  /**
   * Opens a directory in a place that other machines use too, and that goes with its last user.
   * They may not see this one's locks, so the lock file is also touched from time to time.
   */
  public static StagingDirectory openShared(Path parent) throws IOException {
    reclaimShared(parent);
    for (int attempt = 1; ; attempt++) {
      try {
        StagingDirectory staging = tryOpen(Files.createDirectories(parent)).orElse(null);
        if (staging != null) {
          staging.shared = true;
          staging.showLife();
          staging.showLifeLater();
          return staging;
        }
      } catch (NoSuchFileException | FileAlreadyExistsException e) {
        // Another reader has just removed the parent.
        if (attempt >= OPEN_ATTEMPTS) {
          throw e;
        }
      }
    }
  }

  /** Removes what readers that were killed have left in a shared place. */
  public static void reclaimShared(Path parent) throws IOException {
    try (DirectoryStream<Path> locks = Files.newDirectoryStream(parent, "*.lock")) {
      for (Path lock : locks) {
        reclaim(lock, SILENCE, abandoned -> {});
      }
    } catch (NoSuchFileException e) {
      return;
    }
    removeIfEmpty(parent);
  }

  private static void removeIfEmpty(Path parent) throws IOException {
    try {
      Files.deleteIfExists(parent);
    } catch (FileSystemException e) {
      log.debug("{} is still in use", parent, e);
    }
  }

  private void showLife() {
    try {
      lock.write(UTF_8.encode(Processes.current()), 0);
    } catch (IOException e) {
      log.debug("Cannot touch the lock of {}", directory, e);
    }
  }

  private void showLifeLater() {
    CompletableFuture.delayedExecutor(SILENCE.toSeconds() / SIGNS_PER_SILENCE, TimeUnit.SECONDS)
        .execute(
            () -> {
              showLife();
              if (lock.isOpen()) {
                showLifeLater();
              }
            });
  }

  /** Takes what is worth keeping from a directory that is about to be reclaimed. */
  public interface Salvage {
    void from(Path abandoned, Path own) throws IOException;
  }

  public static StagingDirectory open(Path parent, Salvage salvage) throws IOException {
    while (true) {
      Files.createDirectories(parent);
      StagingDirectory staging = tryOpen(parent).orElse(null);
      if (staging != null) {
        try {
          reclaim(parent, abandoned -> salvage.from(abandoned, staging.directory));
          return staging;
        } catch (IOException | RuntimeException e) {
          try (staging) {
            throw e;
          }
        }
      }
    }
  }

  private static Optional<StagingDirectory> tryOpen(Path parent) throws IOException {
    String name = "cairn-" + UUID.randomUUID();
    Path lockFile = parent.resolve(name + ".lock");
    HELD.add(name);
    StagingDirectory staging =
        new StagingDirectory(
            parent,
            name,
            FileChannel.open(lockFile, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE));
    try {
      // Another process may have reclaimed the file in the moment before it was locked.
      if (staging.tryLock() && Files.exists(lockFile)) {
        createPrivateDirectory(staging.directory);
        return Optional.of(staging);
      }
    } catch (IOException e) {
      staging.close();
      throw e;
    }
    staging.close();
    return Optional.empty();
  }

  private boolean tryLock() {
    try {
      return lock.tryLock() != null;
    } catch (IOException e) {
      // Lustre and others can be mounted without locks. Nobody can lock it, so nobody reclaims it.
      log.debug("Cannot lock {}", directory, e);
      return true;
    }
  }

  private static void createPrivateDirectory(Path directory) throws IOException {
    if (directory.getFileSystem().supportedFileAttributeViews().contains("posix")) {
      Files.createDirectory(
          directory,
          PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
    } else {
      Files.createDirectory(directory);
    }
  }

  private static void reclaim(Path parent, Io.Task<Path> salvage) throws IOException {
    try (DirectoryStream<Path> entries = Files.newDirectoryStream(parent)) {
      for (Path entry : entries) {
        reclaim(entry, Duration.ZERO, salvage);
      }
    }
  }

  private static synchronized void reclaim(Path entry, Duration silence, Io.Task<Path> salvage) {
    Matcher lockName = LOCK_NAME.matcher(entry.getFileName().toString());
    if (!lockName.matches() || HELD.contains(lockName.group(1))) {
      return;
    }
    try {
      if (!silence.isZero()
          && Files.getLastModifiedTime(entry).toInstant().plus(silence).isAfter(Instant.now())
          && Processes.stateOf(Files.readString(entry)) != Processes.State.ENDED) {
        return;
      }
      try (FileChannel channel =
          FileChannel.open(entry, StandardOpenOption.WRITE, NOFOLLOW_LINKS)) {
        if (isFree(channel, !silence.isZero())) {
          salvage.run(entry.resolveSibling(lockName.group(1)));
          LocalTree.delete(entry.resolveSibling(lockName.group(1)));
          Files.delete(entry);
        }
      }
    } catch (IOException | OverlappingFileLockException e) {
      log.debug("Cannot reclaim {}", entry, e);
    }
  }

  private static boolean isFree(FileChannel lock, boolean ifThereAreNoLocks) {
    try {
      return lock.tryLock() != null;
    } catch (IOException e) {
      return ifThereAreNoLocks;
    }
  }

  /**
   * Where machines share the directory but not their locks, one may take another's for abandoned.
   */
  public void checkHeld() throws IOException {
    if (!Files.exists(directory.resolveSibling(name + ".lock"))) {
      throw new IOException(directory + " was emptied by another machine. Stage on a local disk");
    }
  }

  /** Returns whether a path is a staging directory of this process. */
  public static boolean isHeld(Path path) {
    return HELD.contains(String.valueOf(path.getFileName()));
  }

  public Path path() {
    return directory;
  }

  @Override
  public void close() throws IOException {
    try (lock) {
      LocalTree.delete(directory);
      Files.deleteIfExists(directory.resolveSibling(name + ".lock"));
    } finally {
      HELD.remove(name);
    }
    if (shared) {
      removeIfEmpty(requireNonNull(directory.getParent()));
    }
  }
}
