package dev.cairn.tensors.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.IntFunction;

/**
 * What each rank writes of the slices that all ranks hold. Every rank computes the same plan, and
 * so finds the same fault, before any byte is written.
 */
public final class SlicePlan {
  private static final String PLACE = "the slices of this save";

  /** Every reader reads the manifest, so the blocks are small only as long as they are few. */
  private static final long MOST_SMALL_BLOCKS = 1 << 16;

  private static final int LEAST_BLOCK_BYTES = 256 << 10;
  private static final int MOST_BLOCK_BYTES = 4 << 20;

  /**
   * A part that a rank holds.
   *
   * @param apart whether it seldom changes. These share no file with the others.
   */
  public record Offer(TensorInfo tensor, Region region, boolean apart) {}

  /** Gives the values of a file's parts, which are named by their places among the offers. */
  public interface Content {
    void write(String file, List<Integer> parts, WritableByteChannel out) throws IOException;

    /** Has a draft reuse a file, or returns false to have it written. */
    default boolean reuse(String file, List<Integer> parts, Draft draft) throws IOException {
      return false;
    }
  }

  private final FileNames names;
  private final Run run;
  private final String families;

  private final IntFunction<TensorPart> values;

  /** This rank's parts, as the other ranks are told of them. */
  private final Set<Slice> own = new HashSet<>();

  private final Set<Slice> apart = new HashSet<>();

  private final Map<String, List<Slice>> files = new TreeMap<>();
  private final Set<String> ownFiles = new TreeSet<>();

  /**
   * Agrees with the other ranks on one of the families. Every rank must call it.
   *
   * @param values gives a part's values, which are needed now only where parts overlap
   */
  public SlicePlan(
      Run run,
      Set<String> families,
      String family,
      List<Offer> parts,
      IntFunction<TensorPart> values)
      throws IOException {
    this.values = values;
    this.names = new FileNames(family);
    this.run = run;
    this.families = families.toString();
    List<byte[]> offers = run.gatherOnAllRanks(offer(parts));
    Map<Slice, Integer> holders = new LinkedHashMap<>();
    for (int rank = 0; rank < offers.size(); rank++) {
      for (Slice slice : parse(offers.get(rank), rank)) {
        holders.put(slice, rank);
        if (rank == run.ranks().rank()) {
          own.add(slice);
        }
      }
    }
    Map<String, List<Slice>> byTensor = new LinkedHashMap<>();
    holders
        .keySet()
        .forEach(
            slice -> byTensor.computeIfAbsent(slice.name(), name -> new ArrayList<>()).add(slice));
    List<StoredTensor.Overlap> overlaps = new ArrayList<>();
    Set<Slice> needed = new LinkedHashSet<>();
    for (List<Slice> slices : byTensor.values()) {
      StoredTensor tensor = StoredTensor.of(slices, PLACE);
      overlaps.addAll(tensor.overlaps());
      tensor.pieces().forEach(piece -> needed.add(piece.slice()));
    }
    if (!overlaps.isEmpty()) {
      compare(overlaps, holders);
    }
    layOut(needed, holders);
  }

  private byte[] offer(List<Offer> parts) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    DataOutputStream out = new DataOutputStream(bytes);
    out.writeUTF(families);
    for (Offer part : parts) {
      out.writeBoolean(part.apart());
      out.writeUTF(part.tensor().name());
      out.writeUTF(part.tensor().dtype());
      out.writeInt(part.region().shape().size());
      for (List<Long> numbers :
          List.of(part.tensor().shape(), part.region().offsets(), part.region().shape())) {
        for (long number : numbers) {
          out.writeLong(number);
        }
      }
    }
    return bytes.toByteArray();
  }

  /**
   * Until the files are laid out, a slice's file names its rank, and its position is its number.
   */
  private List<Slice> parse(byte[] offer, int rank) throws IOException {
    DataInputStream in = new DataInputStream(new ByteArrayInputStream(offer));
    String theirs = in.readUTF();
    if (!theirs.equals(families)) {
      throw new IOException(
          "This rank saves the slices of %s, and rank %s those of %s"
              .formatted(families, rank, theirs));
    }
    List<Slice> slices = new ArrayList<>();
    while (in.available() > 0) {
      boolean isApart = in.readBoolean();
      String name = in.readUTF();
      String dtype = in.readUTF();
      int axes = in.readInt();
      List<Long> numbers = new ArrayList<>();
      while (numbers.size() < 3 * axes) {
        numbers.add(in.readLong());
      }
      Region region =
          new Region(numbers.subList(axes, 2 * axes), numbers.subList(2 * axes, 3 * axes));
      slices.add(
          new Slice(
              name,
              dtype,
              region,
              List.copyOf(numbers.subList(0, axes)),
              "rank " + rank,
              slices.size()));
      if (isApart) {
        apart.add(slices.get(slices.size() - 1));
      }
    }
    return slices;
  }

  /** Each rank hashes its own side of the overlaps, so that no values travel between ranks. */
  private void compare(List<StoredTensor.Overlap> overlaps, Map<Slice, Integer> holders)
      throws IOException {
    Map<StoredTensor.Piece, byte[]> known = new HashMap<>();
    ByteArrayOutputStream mine = new ByteArrayOutputStream();
    for (StoredTensor.Overlap overlap : overlaps) {
      for (Slice side : List.of(overlap.piece().slice(), overlap.other())) {
        if (own.contains(side)) {
          StoredTensor.Piece piece = new StoredTensor.Piece(side, overlap.piece().region());
          byte[] digest = known.get(piece);
          if (digest == null) {
            digest = digest(piece);
            known.put(piece, digest);
          }
          mine.writeBytes(digest);
        }
      }
    }
    List<ByteArrayInputStream> digests =
        run.gatherOnAllRanks(mine.toByteArray()).stream().map(ByteArrayInputStream::new).toList();
    for (StoredTensor.Overlap overlap : overlaps) {
      Slice one = overlap.piece().slice();
      byte[] first = digests.get(requireNonNull(holders.get(one))).readNBytes(32);
      if (!Arrays.equals(
          first, digests.get(requireNonNull(holders.get(overlap.other()))).readNBytes(32))) {
        throw new MalformedTensorsException(
            "In %s, %s and %s have different values for %s%s"
                .formatted(
                    PLACE,
                    one.file(),
                    overlap.other().file(),
                    one.name(),
                    overlap.piece().region()));
      }
    }
  }

  private byte[] digest(StoredTensor.Piece piece) throws IOException {
    TensorPart part = values.apply((int) piece.slice().position());
    MessageDigest sha;
    try {
      sha = MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("Every JVM has SHA-256", e);
    }
    if (piece.region().equals(part.region())) {
      sha.update(part.buffer());
      return sha.digest();
    }
    Slice inMemory =
        new Slice(piece.slice().name(), piece.slice().dtype(), part.region(), null, "", 0);
    for (Region chunk : piece.region().chunks(1 << 17)) {
      TensorPart copy = TensorPart.allocate(part.tensor(), chunk);
      new Gather(inMemory, chunk, copy).copy(0, chunk.elements(), part.buffer(), 0);
      sha.update(copy.buffer());
    }
    return sha.digest();
  }

  /** A file holds one slice of a tensor at most, so a rank's further slices take further files. */
  private void layOut(Set<Slice> needed, Map<Slice, Integer> holders) {
    Map<Integer, Map<Integer, List<Slice>>> numbered = new TreeMap<>();
    Map<List<Object>, Integer> counts = new HashMap<>();
    for (Slice slice : needed) {
      int rank = requireNonNull(holders.get(slice));
      int number = counts.merge(List.of(rank, slice.name()), 1, Integer::sum);
      numbered
          .computeIfAbsent(rank, key -> new TreeMap<>())
          .computeIfAbsent(apart.contains(slice) ? -number : number, key -> new ArrayList<>())
          .add(slice);
    }
    Map<Integer, List<List<Slice>>> byRank = new TreeMap<>(Map.of(0, List.of(List.of())));
    numbered.forEach((rank, ofRank) -> byRank.put(rank, List.copyOf(ofRank.values())));
    int count = byRank.values().stream().mapToInt(List::size).max().orElse(1);
    byRank.forEach(
        (rank, ofRank) -> {
          for (int i = 0; i < ofRank.size(); i++) {
            String file = names.slices(rank, i + 1, count);
            // Wider types come first, so that readers which map the file find every tensor aligned.
            files.put(
                file,
                ofRank.get(i).stream()
                    .sorted(
                        Comparator.comparingInt(
                            slice -> -SliceHeader.asStored(slice).elementBits()))
                    .toList());
            if (rank == run.ranks().rank()) {
              ownFiles.add(file);
            }
          }
        });
  }

  /** Writes this rank's files. It can be called again after a failure. */
  public void writeTo(Draft draft, Content content) throws IOException {
    long total =
        files.values().stream()
            .flatMap(List::stream)
            .mapToLong(slice -> SliceHeader.asStored(slice).bytes())
            .sum();
    // A reader at another world size starts and ends inside blocks, at every tensor.
    int blockSize =
        (int)
            Math.max(
                LEAST_BLOCK_BYTES,
                Math.min(MOST_BLOCK_BYTES, 2 * Long.highestOneBit(total / MOST_SMALL_BLOCKS)));
    for (String file : ownFiles) {
      List<Slice> slices = requireNonNull(files.get(file));
      List<Integer> parts = slices.stream().map(slice -> (int) slice.position()).toList();
      if (!content.reuse(file, parts, draft)) {
        byte[] header = SliceHeader.encode(slices);
        long bytes = slices.stream().mapToLong(slice -> SliceHeader.asStored(slice).bytes()).sum();
        try (WritableByteChannel out = draft.newChannel(file, header.length + bytes, blockSize)) {
          out.write(ByteBuffer.wrap(header));
          content.write(file, parts, out);
        }
      }
    }
    if (run.ranks().isChief()) {
      draft.write(names.headers(), HeaderBundle.encode(files));
    }
  }
}
