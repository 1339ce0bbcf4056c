package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** A script makes ordinary slips at random, over many starts, and loses nothing that matters. */
class RandomSlipsTest {
  private static final String MODEL = "model.safetensors";

  /** What docs/how-to/retention.md allows beyond a policy, where the run reports two metrics. */
  private static final int SPARE = 5 + 2 + 2 * 2;

  private enum Slip {
    NONE,
    FORGETS_TO_RESUME,
    RESUMES_ITS_BASE_AGAIN,
    WEIGHTS_TURN_NAN,
    LOSS_TURNS_NAN,
    SAVES_NOTHING,
    SETS_A_RESERVED_LABEL,
    IS_KILLED,
    GC_BESIDE_DAMAGE
  }

  /** One commit. Its accuracy is also its only weight, by which its files are known. */
  private record State(long step, float accuracy, boolean finiteLoss) {}

  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);
  private final List<State> finite = new ArrayList<>();
  private SplittableRandom random;
  private String metric;
  private RetentionPolicy policy;

  static IntStream seeds() {
    return IntStream.range(0, 30);
  }

  @ParameterizedTest(name = "seed {0}")
  @MethodSource("seeds")
  void theFurthestFiniteStateAndTheBestSurvive(int seed) throws IOException {
    random = new SplittableRandom(seed);
    int keep = 1 + random.nextInt(3);
    policy = last(keep).plus(best(1, "val_acc", MAX));
    metric = random.nextBoolean() ? "val_acc" : "val/acc";
    String base;
    try (Run run = Run.builder(storage, "base").build()) {
      base =
          run.save(0, draft -> draft.write(MODEL, model(0))).metadata().orElseThrow().storageId();
    }
    start(Slip.NONE, base);
    for (int start = 0; start < 20; start++) {
      Slip slip = Slip.values()[random.nextInt(Slip.values().length)];
      start(slip, base);

      List<StorageMetadata> stored = Run.reader(storage, "job").list();
      List<Float> weights = new ArrayList<>();
      for (StorageMetadata each : stored) {
        weights.add(weightOf(storage.checkpoint(each.storageId())));
      }
      Comparator<State> byStep = Comparator.comparing(State::step);
      assertThat(weights)
          .as("after start %s, with %s", start, slip)
          .contains(
              newestGreatest(finite, byStep),
              newestGreatest(finite.stream().filter(State::finiteLoss).toList(), byStep),
              newestGreatest(finite, Comparator.comparing(State::accuracy)))
          .hasSizeLessThanOrEqualTo(keep + 1 + SPARE);
      assertThat(Run.reader(storage, "job").latest(RandomSlipsTest::weightOf).orElseThrow())
          .isNotNaN();
    }
  }

  private static float newestGreatest(List<State> states, Comparator<State> order) {
    return states.stream()
        .reduce((a, b) -> order.compare(a, b) > 0 ? a : b)
        .orElseThrow()
        .accuracy();
  }

  private void start(Slip slip, String base) throws IOException {
    FaultyBackend view = FaultyBackend.over(backend).serial();
    try (Run run = job(open(view)).retain(policy).build()) {
      Run.Loader<Long> stepOf = found -> found.metadata().step().orElseThrow();
      long step =
          switch (slip) {
            case FORGETS_TO_RESUME -> 0;
            case RESUMES_ITS_BASE_AGAIN -> run.resumeFrom(base, stepOf);
            default -> run.resume(stepOf).orElse(0L);
          };
      if (slip == Slip.IS_KILLED) {
        view.crashAt(view.history().size() + random.nextInt(120));
      }
      for (int saves = 1 + random.nextInt(6); saves > 0; saves--) {
        step += 1 + random.nextInt(100);
        save(run, step, slip);
      }
    } catch (IOException e) {
      assertThat(view.hasCrashed()).as(e.toString()).isTrue();
    }
    if (slip == Slip.GC_BESIDE_DAMAGE) {
      collectBesideDamage();
    }
  }

  private void save(Run run, long step, Slip slip) throws IOException {
    if (slip == Slip.SAVES_NOTHING) {
      assertThatThrownBy(() -> run.save(step, draft -> draft.metric(metric, 2)))
          .hasMessageContaining("no file");
      return;
    } else if (slip == Slip.SETS_A_RESERVED_LABEL) {
      assertThatThrownBy(
              () ->
                  run.save(
                      step, draft -> draft.write(MODEL, model(2)).label("cairn.partial", "true")))
          .hasMessageContaining("reserved");
      return;
    }
    State state = new State(step, (float) random.nextDouble(), slip != Slip.LOSS_TURNS_NAN);
    float weight = slip == Slip.WEIGHTS_TURN_NAN ? Float.NaN : state.accuracy;
    List<String> id = new ArrayList<>();
    try {
      run.save(
          step,
          draft -> {
            id.add(draft.storageId());
            draft
                .write(MODEL, model(weight))
                .metric(metric, state.accuracy)
                .metric("loss", state.finiteLoss ? 1 - state.accuracy : Double.NaN);
          });
    } finally {
      if (!Float.isNaN(weight)
          && storage.list().stream().anyMatch(each -> id.contains(each.storageId()))) {
        finite.add(state);
      }
    }
  }

  /**
   * The newest is cut short, and is also the furthest and the best, so it would displace them all.
   */
  private void collectBesideDamage() throws IOException {
    String id;
    try (Run run = job(storage).build()) {
      id =
          run.save(1_000_000, draft -> draft.write(MODEL, model(2)).metric(metric, 2))
              .metadata()
              .orElseThrow()
              .storageId();
    }
    Blobs.put(backend, id + "/files/" + MODEL, new byte[1]);
    storage.plan(last(1).plus(best(1, "val_acc", MAX)).perRun()).apply();
    storage.delete(id);
  }

  private static byte[] model(float weight) throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(new SafetensorsHeader.Tensor("w", "F32", List.of(1L), 0, 4)));
    return ByteBuffer.allocate(header.length + 4)
        .order(LITTLE_ENDIAN)
        .put(header)
        .putFloat(weight)
        .array();
  }

  private static float weightOf(Checkpoint checkpoint) throws IOException {
    byte[] file = checkpoint.readAllBytes(MODEL);
    return ByteBuffer.wrap(file).order(LITTLE_ENDIAN).getFloat(file.length - 4);
  }
}
