package dev.cairn.internal.read;

import dev.cairn.Ranks;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.task.Io;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.stream.IntStream;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.InflaterInputStream;

/** One rank's share of the blocks of a checkpoint that no rank has verified. */
public final class UnreadBlocks {
  private final BlockReader reader;
  private final List<BlockReader.Span> share;

  /** Compares with the other ranks what has been read. Every rank must call it. */
  public UnreadBlocks(
      OpenCheckpoint checkpoint, Ranks ranks, Io.Mapping<byte[], List<byte[]>> allGather)
      throws IOException {
    reader = checkpoint.reader();
    List<StoredFile> files = checkpoint.files(name -> true);
    BitSet read = new BitSet();
    int first = 0;
    for (StoredFile file : files) {
      int start = first;
      reader.verified(file).stream().forEach(block -> read.set(start + block));
      first += file.blockCount();
    }
    for (byte[] theirs : allGather.apply(pack(read))) {
      read.or(unpack(theirs));
    }
    List<BlockReader.Span> all = new ArrayList<>();
    first = 0;
    for (StoredFile file : files) {
      all.addAll(reader.spansBut(file, read.get(first, first + file.blockCount())));
      first += file.blockCount();
    }
    share =
        IntStream.range(0, all.size())
            .filter(i -> i % ranks.worldSize() == ranks.rank())
            .mapToObj(all::get)
            .toList();
  }

  /** A large checkpoint has millions of blocks, and a rank reads long runs of them. */
  private static byte[] pack(BitSet blocks) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (OutputStream out = new DeflaterOutputStream(bytes)) {
      out.write(blocks.toByteArray());
    }
    return bytes.toByteArray();
  }

  private static BitSet unpack(byte[] packed) throws IOException {
    try (InputStream in = new InflaterInputStream(new ByteArrayInputStream(packed))) {
      return BitSet.valueOf(in.readAllBytes());
    }
  }

  public void verify() throws IOException {
    reader.verify(share);
  }
}
