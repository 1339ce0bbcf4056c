package dev.cairn.internal.commit;

import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.internal.store.OpenStore;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import java.util.zip.CRC32C;

/** Checksums and syncs files that the caller wrote straight into the store, reading each once. */
final class InPlaceFiles {
  private static final int BLOCKS_PER_TASK = 8;

  /** Some blocks of one file to checksum, or, with no blocks, the file to sync. */
  private record Task(
      LocalTree.Source file,
      Checksums into,
      int firstBlock,
      int endBlock,
      Consumer<ByteBuffer> watcher) {}

  private static final class Checksums {
    final int[] blocks;

    Checksums(long size) {
      blocks = new int[Math.toIntExact(StoredFile.blockCount(size, StoredFile.BLOCK_SIZE))];
    }
  }

  private InPlaceFiles() {}

  static List<StoredFile> seal(
      OpenStore store, LocalTree tree, Divergence divergence, Progress progress)
      throws IOException {
    List<Task> tasks = new ArrayList<>();
    List<StoredFile> files = new ArrayList<>();
    for (LocalTree.Source file : tree.files()) {
      Checksums checksums = new Checksums(file.size());
      int count = checksums.blocks.length;
      files.add(
          new StoredFile(file.name(), file.size(), StoredFile.BLOCK_SIZE, checksums.blocks)
              .withMode(file.mode()));
      Optional<SafetensorsHeader> header = Divergence.headerOf(file.name(), file.path());
      if (count > 1) {
        // The disk takes the file while other threads checksum it.
        tasks.add(new Task(file, checksums, 0, 0, Divergence.UNWATCHED));
      }
      for (int first = 0; first < count; first += BLOCKS_PER_TASK) {
        long start = (long) first * StoredFile.BLOCK_SIZE;
        Consumer<ByteBuffer> watcher =
            header
                .map(weights -> divergence.watch(file.name(), weights, start))
                .orElse(Divergence.UNWATCHED);
        tasks.add(
            new Task(file, checksums, first, Math.min(count, first + BLOCKS_PER_TASK), watcher));
      }
    }
    store.workers().forEach(tasks, task -> run(task, progress));
    return files;
  }

  private static void run(Task task, Progress progress) throws IOException {
    LocalTree.Source file = task.file();
    // Windows syncs only a file that is open for writing.
    Set<StandardOpenOption> access =
        File.separatorChar == '\\'
            ? EnumSet.of(StandardOpenOption.READ, StandardOpenOption.WRITE)
            : EnumSet.of(StandardOpenOption.READ);
    try (FileChannel channel = FileChannel.open(file.path(), access);
        PooledBuffer pooled = new PooledBuffer()) {
      for (int block = task.firstBlock(); block < task.endBlock(); block++) {
        long start = (long) block * StoredFile.BLOCK_SIZE;
        long end = Math.min(file.size(), start + StoredFile.BLOCK_SIZE);
        CRC32C crc = new CRC32C();
        for (long at = start; at < end; ) {
          ByteBuffer buffer = pooled.take(end - at);
          if (channel.read(buffer, at) < 0) {
            throw changed(file);
          }
          at += buffer.position();
          task.watcher().accept(buffer.flip());
          crc.update(buffer);
        }
        task.into().blocks[block] = (int) crc.getValue();
        progress.add(end - start);
      }
      if (task.endBlock() > 0 && task.endBlock() < task.into().blocks.length) {
        // A number may lie across the boundary with the next task.
        ByteBuffer beyond = pooled.take(Long.BYTES);
        channel.read(beyond, (long) task.endBlock() * StoredFile.BLOCK_SIZE);
        task.watcher().accept(beyond.flip());
      }
      if (task.endBlock() == 0 || task.into().blocks.length == 1) {
        LocalFiles.freshen(file.path());
        channel.force(true);
      }
      if (channel.size() != file.size()) {
        throw changed(file);
      }
    }
  }

  private static IOException changed(LocalTree.Source file) {
    return new IOException(file.name() + " changed during the commit. Close every file before it");
  }
}
