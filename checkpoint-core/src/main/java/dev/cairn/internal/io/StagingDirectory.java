package dev.cairn.internal.io;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import dev.cairn.internal.task.Io;
import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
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

  // Closing any channel to a file drops all of a process's locks on it, so ours are never probed.
  private static final Set<String> HELD = ConcurrentHashMap.newKeySet();

  private final Path directory;
  private final String name;
  private final FileChannel lock;

  private StagingDirectory(Path parent, String name, FileChannel lock) {
    this.directory = parent.resolve(name);
    this.name = name;
    this.lock = lock;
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

  private static synchronized void reclaim(Path parent, Io.Task<Path> salvage) throws IOException {
    try (DirectoryStream<Path> entries = Files.newDirectoryStream(parent)) {
      for (Path entry : entries) {
        Matcher lockName = LOCK_NAME.matcher(entry.getFileName().toString());
        if (lockName.matches() && !HELD.contains(lockName.group(1))) {
          try (FileChannel channel =
              FileChannel.open(entry, StandardOpenOption.WRITE, NOFOLLOW_LINKS)) {
            if (channel.tryLock() != null) {
              salvage.run(parent.resolve(lockName.group(1)));
              LocalTree.delete(parent.resolve(lockName.group(1)));
              Files.delete(entry);
            }
          } catch (IOException | OverlappingFileLockException e) {
            log.debug("Cannot reclaim {}", entry, e);
          }
        }
      }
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
  }
}
