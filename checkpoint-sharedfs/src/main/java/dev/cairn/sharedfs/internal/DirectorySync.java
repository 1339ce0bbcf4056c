package dev.cairn.sharedfs.internal;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** Makes the entries of directories durable, or finds that the mount has no way to do so. */
record DirectorySync(RootDirectory root, Listing listing, MountFeature syncs) {
  void syncTree(Path top) throws IOException {
    syncBelow(top);
    syncUpwards(top);
  }

  private void syncBelow(Path directory) throws IOException {
    for (Path entry : listing.entries(directory)) {
      if (Files.isDirectory(entry, NOFOLLOW_LINKS)) {
        syncBelow(entry);
        sync(entry);
      }
    }
  }

  /** Syncs a directory and all above it that may be new, whoever made them. */
  void syncUpwards(Path directory) throws IOException {
    Path top = root.settled();
    for (Path each = directory; each != null && each.startsWith(top); each = each.getParent()) {
      sync(each);
    }
    root.markSettled();
  }

  void sync(Path directory) throws IOException {
    try {
      if (!syncs.isMissing()) {
        force(directory);
      }
    } catch (NoSuchFileException gone) {
      return;
    } catch (IOException | UnsupportedOperationException e) {
      if (!syncs.confirmMissing(this::cannotSyncRoot)) {
        throw new IOException("Cannot sync " + directory + ": " + LocalFiles.reason(e), e);
      }
    }
  }

  private void force(Path directory) throws IOException {
    FileChannel channel;
    try {
      channel = FileChannel.open(directory, StandardOpenOption.READ);
    } catch (IOException | UnsupportedOperationException e) {
      // This throws, except on Windows and in Jimfs. There no directory opens, whatever the mount.
      LocalFiles.syncDirectory(directory);
      return;
    }
    try (channel) {
      channel.force(true);
    }
    syncs.worked();
  }

  /**
   * {@link LocalFiles#syncDirectory} returns both when it has synced and when its probe finds that
   * the mount cannot. One more sync tells which.
   */
  private boolean cannotSyncRoot() throws IOException {
    LocalFiles.syncDirectory(root.path());
    try {
      force(root.path());
      return false;
    } catch (IOException | UnsupportedOperationException e) {
      return true;
    }
  }
}
