package dev.cairn.internal.read;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Annotator;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.ProviderMismatchException;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Gives a reader large stored files as read-only hard links. They cost no copy, and outlive the
 * checkpoint's deletion.
 */
final class LinkedFiles {
  private static final Logger log = LoggerFactory.getLogger(LinkedFiles.class);
  private static final long LARGE = 1 << 20;
  private static final long LARGE_TEXT = 64 << 20;
  private static final Pattern TEXT = Pattern.compile(".*\\.(json|jsonl|ya?ml|txt|md|csv|log|py)");
  private static final Set<PosixFilePermission> WRITE =
      PosixFilePermissions.fromString("-w--w--w-");

  private record Stamp(long size, FileTime modified) {
    static Stamp of(PosixFileAttributes file) {
      return new Stamp(file.size(), file.lastModifiedTime());
    }
  }

  private final OpenCheckpoint checkpoint;
  private final Map<StoredFile, Stamp> linked = new ConcurrentHashMap<>();

  LinkedFiles(OpenCheckpoint checkpoint) {
    this.checkpoint = checkpoint;
  }

  /** What is cheap to copy, or likely to be edited, is better the reader's own. */
  static boolean isWorthALink(StoredFile file) {
    return file.size() >= (TEXT.matcher(file.name()).matches() ? LARGE_TEXT : LARGE);
  }

  boolean has(StoredFile file) {
    return linked.containsKey(file);
  }

  /** Links a file into a directory, and returns false if that cannot be done safely. */
  boolean link(StoredFile file, Path directory) throws IOException {
    Path link = LocalFiles.resolve(directory, file.name());
    try {
      Path stored = stored(file);
      PosixFileAttributes found = attributes(stored);
      if (found.isRegularFile()) {
        Files.createDirectories(requireNonNull(link.getParent()));
        Files.createLink(link, stored);
        if (makeReadOnly(link, found.permissions())) {
          linked.put(file, Stamp.of(found));
          return true;
        }
      }
    } catch (FileSystemException | UnsupportedOperationException | ProviderMismatchException e) {
      log.debug("Cannot link {}, so it is copied", link, e);
    }
    Files.deleteIfExists(link);
    return false;
  }

  /** Some mounts accept a new mode, and ignore it. */
  private static boolean makeReadOnly(Path link, Set<PosixFilePermission> mode) throws IOException {
    if (!mode.removeAll(WRITE)) {
      return true;
    }
    Files.setPosixFilePermissions(link, mode);
    return Collections.disjoint(Files.getPosixFilePermissions(link), WRITE);
  }

  private Path stored(StoredFile file) throws IOException {
    return checkpoint
        .store()
        .backend()
        .localPath(Layout.file(checkpoint.id(), file.name()))
        .orElseThrow();
  }

  private static PosixFileAttributes attributes(Path file) throws IOException {
    return Files.readAttributes(file, PosixFileAttributes.class, NOFOLLOW_LINKS);
  }

  /** No mode stops root, so a reader that wrote through a link is told what it has done. */
  void checkUnchanged() throws IOException {
    List<StoredFile> files = List.copyOf(linked.keySet());
    for (StoredFile file : files) {
      Stamp before = linked.remove(file);
      try {
        if (!Stamp.of(attributes(stored(file))).equals(before)) {
          OpenCheckpoint.verify(checkpoint.store(), checkpoint.manifest(), checkpoint.id(), file);
        }
      } catch (NoSuchFileException | CheckpointNotFoundException e) {
        // The checkpoint has been deleted, so the file was the reader's alone.
      } catch (CorruptCheckpointException e) {
        throw overwritten(file);
      }
    }
  }

  private CorruptCheckpointException overwritten(StoredFile file) {
    String message =
        ("%s was overwritten while it was restored, and %s is now damaged. A large restored file is a read-only"
                + " link to the stored one. To change it, remove it first, or work on a copy")
            .formatted(file.name(), checkpoint);
    checkpoint
        .store()
        .tidy(
            Layout.notes(checkpoint.id()),
            () -> new Annotator(checkpoint.store()).noteDamage(checkpoint.id(), message));
    return new CorruptCheckpointException(message);
  }
}
