package dev.cairn.internal.commit;

import dev.cairn.internal.format.Names;
import dev.cairn.internal.shared.SafetensorsHeader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Finds NaN in a draft's weights, in the bytes that pass by to be checksummed. */
final class Divergence {
  static final Consumer<ByteBuffer> UNWATCHED = bytes -> {};

  private static final int MOST_HEADER_BYTES = 32 << 20;
  private static final Predicate<String> MODEL = containing("model|adapter|(^|/)weights[.-]");
  private static final Predicate<String> TRAINERS_STATE =
      containing("optim|sched|scaler|(?<![a-z])(rng|random)(?![a-z])");
  private static final Predicate<String> RESULTS =
      containing("metric|stats|prediction|logits|history");

  /** The first tensor with a NaN, by the name of its file. */
  private final Map<String, String> found = new ConcurrentSkipListMap<>();

  private static Predicate<String> containing(String words) {
    return Pattern.compile(words, Pattern.CASE_INSENSITIVE).asPredicate();
  }

  private static boolean mayBeWeights(String name) {
    String file = name.substring(name.lastIndexOf('/') + 1);
    return name.endsWith(".safetensors")
        && !TRAINERS_STATE.test(file)
        && (MODEL.test(file)
            || (!RESULTS.test(file) && (MODEL.test(name) || !TRAINERS_STATE.test(name))));
  }

  /** Says where the weights have a NaN. If some files are named as a model, only those count. */
  Optional<String> among(Collection<String> names) {
    boolean named = names.stream().anyMatch(name -> mayBeWeights(name) && MODEL.test(name));
    return found.entrySet().stream()
        .filter(file -> !named || MODEL.test(file.getKey()))
        .map(file -> Names.quote(file.getValue()) + " in " + file.getKey())
        .findFirst();
  }

  /** Returns the header of a local file that may hold weights. */
  static Optional<SafetensorsHeader> headerOf(String name, Path file) throws IOException {
    if (!mayBeWeights(name)) {
      return Optional.empty();
    }
    try (InputStream in = Files.newInputStream(file)) {
      return Optional.of(SafetensorsHeader.read(in, -1, name));
    } catch (SafetensorsHeader.MalformedException e) {
      return Optional.empty();
    }
  }

  /** Returns what must be shown a file's bytes from a position on. It leaves them in the buffer. */
  Consumer<ByteBuffer> watch(String name, SafetensorsHeader header, long start) {
    NanScan scan = new NanScan(header, start);
    return bytes -> {
      if (!found.containsKey(name)) {
        scan.next(bytes).ifPresent(tensor -> found.putIfAbsent(name, tensor));
      }
    };
  }

  /** Returns what must be shown all of a file's bytes, and takes the header from them. */
  Consumer<ByteBuffer> watch(String name) {
    return mayBeWeights(name) ? new FromTheStart(name) : UNWATCHED;
  }

  private final class FromTheStart implements Consumer<ByteBuffer> {
    private final String name;
    private @Nullable ByteArrayOutputStream head = new ByteArrayOutputStream();
    private int wanted = Long.BYTES;
    private Consumer<ByteBuffer> tensors = UNWATCHED;

    FromTheStart(String name) {
      this.name = name;
    }

    @Override
    public void accept(ByteBuffer next) {
      ByteBuffer bytes = next.slice();
      while (head != null && bytes.hasRemaining()) {
        byte[] more = new byte[Math.min(bytes.remaining(), wanted - head.size())];
        bytes.get(more);
        head.writeBytes(more);
        if (head.size() == wanted) {
          read(head.toByteArray());
        }
      }
      tensors.accept(bytes);
    }

    private void read(byte[] soFar) {
      long length = ByteBuffer.wrap(soFar).order(ByteOrder.LITTLE_ENDIAN).getLong();
      if (wanted == Long.BYTES && length > 0 && length <= MOST_HEADER_BYTES) {
        wanted += (int) length;
        return;
      }
      head = null;
      try {
        tensors =
            watch(name, SafetensorsHeader.read(new ByteArrayInputStream(soFar), -1, name), wanted);
      } catch (IOException e) {
        // It only has the name of a safetensors file, and is stored like any other.
      }
    }
  }
}
