package dev.cairn.tensors.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.Region;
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
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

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

  private final FileNames names;
  private final Run run;
  private final String families;

  /** This rank's parts, under the description that the other ranks are given. */
  private final Map<Slice, TensorPart> own = new HashMap<>();

  private final Map<String, List<Slice>> files = new TreeMap<>();
  private final Set<String> ownFiles = new TreeSet<>();

  /** Agrees with the other ranks on one of the families. Every rank must call it. */
  public SlicePlan(Run run, Set<String> families, String family, List<TensorPart> parts)
      throws IOException {
    this.names = new FileNames(family);
    this.run = run;
    this.families = families.toString();
    List<byte[]> offers = run.gatherOnAllRanks(offer(parts));
    Map<Slice, Integer> holders = new LinkedHashMap<>();
    for (int rank = 0; rank < offers.size(); rank++) {
      List<Slice> offered = parse(offers.get(rank), rank);
      for (int i = 0; i < offered.size(); i++) {
        holders.put(offered.get(i), rank);
        if (rank == run.ranks().rank()) {
          own.put(offered.get(i), parts.get(i));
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

  private byte[] offer(List<TensorPart> parts) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    DataOutputStream out = new DataOutputStream(bytes);
    out.writeUTF(families);
    for (TensorPart part : parts) {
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
        if (own.containsKey(side)) {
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
    TensorPart part = requireNonNull(own.get(piece.slice()));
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
    Map<Integer, List<List<Slice>>> byRank =
        new TreeMap<>(Map.of(0, new ArrayList<>(List.of(new ArrayList<>()))));
    Map<List<Object>, Integer> counts = new HashMap<>();
    for (Slice slice : needed) {
      int rank = requireNonNull(holders.get(slice));
      int number = counts.merge(List.of(rank, slice.name()), 1, Integer::sum);
      List<List<Slice>> ofRank = byRank.computeIfAbsent(rank, key -> new ArrayList<>());
      if (ofRank.size() < number) {
        ofRank.add(new ArrayList<>());
      }
      ofRank.get(number - 1).add(slice);
    }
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
  public void writeTo(Draft draft) throws IOException {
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
      List<ByteBuffer> content =
          new ArrayList<>(List.of(ByteBuffer.wrap(SliceHeader.encode(slices))));
      slices.forEach(slice -> content.add(requireNonNull(own.get(slice)).buffer()));
      try (WritableByteChannel out =
          draft.newChannel(
              file, content.stream().mapToLong(ByteBuffer::remaining).sum(), blockSize)) {
        for (ByteBuffer bytes : content) {
          out.write(bytes);
        }
      }
    }
    if (run.ranks().isChief()) {
      draft.write(names.headers(), HeaderBundle.encode(files));
    }
  }
}
