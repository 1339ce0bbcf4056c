package dev.cairn.tensors.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Files that are added to a directory together. Each has a hidden name until all are written and
 * synced, and a close or a Ctrl-C before then removes them.
 */
public final class NewFiles implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(NewFiles.class);

  private static final Pattern HIDDEN = Pattern.compile("(?s)\\.cairn-tmp-(.+\\..+)-[0-9a-f]{8}");

  private final Path directory;
  private final Map<Path, Path> hidden = new LinkedHashMap<>();
  private final Thread onExit = new Thread(this::discard, "cairn-discard");
  private boolean discarded;

  /** Writes one file. */
  public interface Content {
    void writeTo(WritableByteChannel out) throws IOException;
  }

  public NewFiles(Path directory) throws IOException {
    LocalFiles.refuseUri(directory.toString());
    this.directory = Files.createDirectories(directory);
    try {
      Runtime.getRuntime().addShutdownHook(onExit);
    } catch (IllegalStateException shuttingDown) {
      // The caller is a shutdown hook itself, which the JVM waits for.
    }
  }

  /**
   * Refuses a directory that has a file of these families, and removes what a killed writer has
   * left of them. An old shard beside new ones would be taken for one of them.
   */
  public void makeWayFor(Set<String> families) throws IOException {
    for (String family : families) {
      String below = FileNames.directoryOf(family);
      if (Files.isDirectory(LocalFiles.resolve(directory, below))) {
        for (String name : new TensorFiles.InDirectory(directory).namesIn(below)) {
          if (new FileNames(family).owns(name)) {
            throw new FileAlreadyExistsException(directory.resolve(name).toString());
          }
          Matcher unfinished = HIDDEN.matcher(FileNames.baseOf(name));
          if (unfinished.matches() && isLeftFrom(family, below + unfinished.group(1))) {
            Files.deleteIfExists(directory.resolve(name));
          }
        }
      }
    }
  }

  private static boolean isLeftFrom(String family, String name) {
    return FileNames.familyOf(name).map(family::equals).orElse(Models.isNamedForLoader(family));
  }

  public boolean has(String name) throws IOException {
    return Files.exists(LocalFiles.resolve(directory, name));
  }

  public void write(String name, long size, Content content) throws IOException {
    Path target = LocalFiles.resolve(directory, name);
    Path temporary =
        Files.createDirectories(requireNonNull(target.getParent()))
            .resolve(
                ".cairn-tmp-%s-%08x".formatted(target.getFileName(), UUID.randomUUID().hashCode()));
    try (SyncedFile out = create(target, temporary)) {
      content.writeTo(out);
      if (out.size() != size) {
        throw new IOException(
            "%s was to have %s bytes, but got %s".formatted(target, size, out.size()));
      }
      out.sync();
    }
  }

  private synchronized SyncedFile create(Path target, Path temporary) throws IOException {
    checkNotDiscarded();
    hidden.put(target, temporary);
    return new SyncedFile(temporary);
  }

  private void checkNotDiscarded() throws IOException {
    if (discarded) {
      throw new IOException("The JVM is shutting down, so nothing was written to " + directory);
    }
  }

  /** Gives the files their names, in the order in which they were written. None is overwritten. */
  public synchronized void publish() throws IOException {
    checkNotDiscarded();
    for (Map.Entry<Path, Path> file : hidden.entrySet()) {
      Files.move(file.getValue(), file.getKey());
      LocalFiles.syncDirectory(requireNonNull(file.getKey().getParent()));
    }
    hidden.clear();
  }

  private synchronized void discard() {
    discarded = true;
    for (Path temporary : hidden.values()) {
      try {
        Files.deleteIfExists(temporary);
      } catch (IOException e) {
        log.warn("Cannot remove an unfinished file: {}", LocalFiles.reason(e));
      }
    }
  }

  @Override
  public void close() {
    discard();
    try {
      Runtime.getRuntime().removeShutdownHook(onExit);
    } catch (IllegalStateException shuttingDown) {
      // The hook finds nothing left to do.
    }
  }
}
