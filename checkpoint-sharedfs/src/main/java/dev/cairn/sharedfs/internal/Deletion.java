package dev.cairn.sharedfs.internal;

import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/** Removes files durably, and with them the directories that they leave empty. */
record Deletion(RootDirectory root, Listing listing, DirectorySync directories) {
  void delete(Collection<String> keys) throws IOException {
    Map<Path, List<String>> byDirectory = new HashMap<>();
    for (String key : keys) {
      int cut = key.lastIndexOf('/', key.length() - 2) + 1;
      // Only the directory is checked for links: a link itself is simply removed.
      Path directory = root.resolve(key.substring(0, cut));
      if (!byDirectory.containsKey(directory) && !root.regainAccess(directory)) {
        throw new FileSystemLoopException(directory.toString());
      }
      byDirectory.computeIfAbsent(directory, any -> new ArrayList<>()).add(key.substring(cut));
    }
    IOException failure = null;
    Set<Path> changed = new HashSet<>();
    for (Map.Entry<Path, List<String>> group : byDirectory.entrySet()) {
      for (String name : group.getValue()) {
        try {
          deleteEntry(group.getKey(), name);
        } catch (IOException e) {
          failure = Objects.requireNonNullElse(failure, e);
        }
      }
      changed.add(root.prune(group.getKey()));
    }
    for (Path directory : changed) {
      directories.sync(directory);
    }
    if (failure != null) {
      throw failure;
    }
  }

  private void deleteEntry(Path directory, String name) throws IOException {
    if (name.indexOf(0xFFFD) >= 0) {
      // A name that this locale cannot decode is reachable only through a listing's own path.
      for (Path entry : listing.entries(directory)) {
        if (entry.getFileName().toString().equals(name.replace("/", ""))) {
          Files.deleteIfExists(entry);
        }
      }
      return;
    }
    Path path;
    try {
      path = LocalFiles.resolve(directory, name);
    } catch (FileSystemLoopException e) {
      path = directory.resolve(name);
    }
    try {
      Files.deleteIfExists(path);
    } catch (DirectoryNotEmptyException refilled) {
      return;
    }
  }
}
