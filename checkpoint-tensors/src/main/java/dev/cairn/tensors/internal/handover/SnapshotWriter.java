package dev.cairn.tensors.internal.handover;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Draft;
import dev.cairn.internal.shared.FloatLanes;
import dev.cairn.internal.task.Io;
import dev.cairn.tensors.internal.handover.HeldFamily.Part;
import dev.cairn.tensors.internal.handover.HeldFamily.Role;
import dev.cairn.tensors.internal.handover.SnapshotLayout.Placed;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.WritableByteChannel;
import java.nio.file.NoSuchFileException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes one run's snapshots, one at a time. It looks for weights that are not finite, and reuses
 * each file of frozen weights that the last commit has with the same SHA-256.
 */
public final class SnapshotWriter {
  private static final Logger log = LoggerFactory.getLogger(SnapshotWriter.class);

  /** A piece is still in the processor's cache when it is checksummed and written. */
  private static final int PIECE_BYTES = 256 << 10;

  /** A snapshot's bytes. */
  public interface Memory {
    ByteBuffer slice(long offset, int length);
  }

  private record Identity(String file, List<Part> parts, String sha256) {}

  /** A draft's files of frozen weights, and whether each has diverged. */
  private record Frozen(String checkpoint, Map<Identity, Boolean> files) {}

  private final boolean findsDivergence;
  private volatile Frozen written = new Frozen("", Map.of());
  private volatile Frozen committed = written;
  private boolean reuseFailed;

  public SnapshotWriter(boolean findsDivergence) {
    this.findsDivergence = findsDivergence;
  }

  /** Hears of each of the run's commits. */
  public void committed(String checkpoint) {
    if (written.checkpoint().equals(checkpoint)) {
      committed = written;
    }
  }

  /** Puts this rank's files of tensors into a draft. It can be called again after a failure. */
  public void write(SnapshotLayout layout, Memory memory, Draft draft) throws IOException {
    Pass pass = new Pass(memory);
    layout.writeTo(draft, pass);
    Map<Identity, Boolean> files = new HashMap<>();
    pass.frozen.forEach(
        (file, identity) -> files.put(identity, pass.diverged.getOrDefault(file, false)));
    written = new Frozen(draft.storageId(), files);
    if (pass.diverged.containsValue(true)) {
      draft.markDiverged();
    }
  }

  private final class Pass implements SnapshotLayout.Content {
    final Memory memory;
    final Map<String, Identity> frozen = new HashMap<>();
    final Map<String, Boolean> diverged = new HashMap<>();

    Pass(Memory memory) {
      this.memory = memory;
    }

    @Override
    public boolean reuse(String file, List<Placed> parts, Draft draft) throws IOException {
      if (parts.isEmpty() || parts.get(0).part().role() != Role.FROZEN) {
        return false;
      }
      Identity identity =
          new Identity(file, parts.stream().map(Placed::part).toList(), sha256(parts));
      frozen.put(file, identity);
      Frozen last = committed;
      Boolean hasDiverged = last.files().get(identity);
      if (hasDiverged == null || reuseFailed) {
        reuseFailed = false;
        return false;
      }
      try {
        draft.reuse(last.checkpoint(), file);
      } catch (CheckpointNotFoundException | CorruptCheckpointException | NoSuchFileException e) {
        log.warn("{} is written again: {}", file, e.getMessage());
        return false;
      } catch (IOException e) {
        // The store may fail at this file for ever, so every other try writes it.
        reuseFailed = true;
        throw e;
      }
      diverged.put(file, hasDiverged);
      return true;
    }

    private String sha256(List<Placed> parts) throws IOException {
      try {
        MessageDigest digest = MessageDigest.getInstance("SHA-256");
        for (Placed placed : parts) {
          forEachPiece(placed, digest::update);
        }
        return HexFormat.of().formatHex(digest.digest());
      } catch (NoSuchAlgorithmException e) {
        throw new AssertionError("Every JVM has SHA-256", e);
      }
    }

    @Override
    public void write(String file, List<Placed> parts, WritableByteChannel out) throws IOException {
      for (Placed placed : parts) {
        FloatLanes unwanted = findsDivergence ? unwantedIn(placed.part()) : null;
        forEachPiece(
            placed,
            piece -> {
              if (unwanted != null && has(piece, unwanted)) {
                diverged.put(file, true);
              }
              out.write(piece);
            });
      }
    }

    private void forEachPiece(Placed placed, Io.Task<ByteBuffer> task) throws IOException {
      long bytes = placed.part().bytes();
      for (long at = 0; at < bytes; at += PIECE_BYTES) {
        task.run(memory.slice(placed.offset() + at, (int) Math.min(PIECE_BYTES, bytes - at)));
      }
    }
  }

  /** A buffer without dimensions may use NaN for "not set yet". */
  private static @Nullable FloatLanes unwantedIn(Part part) {
    String dtype = part.tensor().dtype();
    if (part.role() == Role.TRAINED) {
      return FloatLanes.notFinite(dtype);
    }
    return part.role() == Role.OTHER || part.tensor().shape().isEmpty()
        ? null
        : FloatLanes.nans(dtype);
  }

  private static boolean has(ByteBuffer piece, FloatLanes unwanted) {
    ByteBuffer bytes = piece.slice().order(ByteOrder.LITTLE_ENDIAN);
    int words = bytes.limit() / Long.BYTES;
    long found = 0;
    for (int word = 0; word < words; word++) {
      found |= unwanted.in(bytes.getLong(word * Long.BYTES));
    }
    long rest = 0;
    for (int at = bytes.limit() - 1; at >= words * Long.BYTES; at--) {
      rest = rest << Byte.SIZE | Byte.toUnsignedLong(bytes.get(at));
    }
    return (found | unwanted.in(rest)) != 0;
  }
}
