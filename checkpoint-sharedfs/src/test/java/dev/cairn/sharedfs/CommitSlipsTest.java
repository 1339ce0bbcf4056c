package dev.cairn.sharedfs;

import static dev.cairn.RetentionPolicy.last;
import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.handover.Staging;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.internal.shared.SafetensorsHeader.Tensor;
import dev.cairn.testkit.InMemoryBackend;
import java.io.BufferedOutputStream;
import java.io.Closeable;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What is committed is what the script meant, whether files are written in place or staged. */
@ParameterizedClass
@ValueSource(booleans = {true, false})
class CommitSlipsTest {
  private static final String MODEL = "model.safetensors";

  @Parameter boolean inPlace;
  @TempDir Path directory;
  private StorageManager storage;
  private Run run;

  @BeforeEach
  void open() throws IOException {
    storage =
        inPlace
            ? StorageManager.open(directory.resolve("store").toString())
            : StorageManager.of(new InMemoryBackend());
    run = Run.builder(storage, "job").ranks(Ranks.single()).retain(last(1)).build();
    run.save(1, draft -> draft.write("state", new byte[1]));
  }

  @AfterEach
  void close() throws IOException {
    run.close();
    storage.close();
  }

  private StorageMetadata saved(Run.Writer writer) throws IOException {
    return run.save(2, writer).metadata().orElseThrow();
  }

  private void assertRefused(Run.Writer writer, String... words) throws IOException {
    List<StorageMetadata> before = storage.list();
    assertThatThrownBy(() -> run.save(2, writer)).hasMessageContainingAll(words);
    assertThat(storage.list()).isEqualTo(before);
  }

  private Run rank(String name, int rank) throws IOException {
    return Run.builder(storage, name)
        .ranks(Ranks.of(rank, 2))
        .rankTimeout(Duration.ofSeconds(name.equals("alone") ? 1 : 60))
        .build();
  }

  private void together(Run.Writer first, Run.Writer second) throws Exception {
    try (Run chief = rank("both", 0);
        Run other = rank("both", 1)) {
      FutureTask<?> part = new FutureTask<>(() -> other.saveOnAllRanks(1, second));
      Thread thread = new Thread(part);
      thread.start();
      try {
        chief.saveOnAllRanks(1, first);
        part.get();
      } finally {
        thread.join();
      }
    }
  }

  @Test
  void aSaveWithNoFileIsRefused() throws Exception {
    assertRefused(draft -> draft.metric("loss", 1), "no file");
    assertRefused(draft -> Files.createDirectory(draft.path().resolve("model")), "no file");
    assertThatThrownBy(() -> together(draft -> {}, draft -> {})).hasMessageContaining("no file");

    together(draft -> {}, draft -> draft.write("state", new byte[1]));
    assertThat(Run.reader(storage, "both").list()).hasSize(1);
  }

  @Test
  @EnabledOnOs(OS.LINUX)
  void aFileThatIsStillOpenForWritingIsRefused() throws IOException {
    List<Closeable> open = new ArrayList<>();
    try (Staging staging = Staging.open();
        OutputStream staged =
            new BufferedOutputStream(Files.newOutputStream(staging.path().resolve("a")))) {
      staged.write(new byte[5_000]);
      assertRefused(draft -> draft.addAll(staging.path()), "'a' is still open");
      assertRefused(
          draft -> {
            OutputStream out =
                new BufferedOutputStream(Files.newOutputStream(draft.path().resolve("b")));
            open.add(out);
            out.write(new byte[5_000]);
          },
          "'b' is still open");

      Run.Writer reading =
          draft ->
              open.add(Files.newInputStream(Files.writeString(draft.path().resolve("c"), "text")));
      assertThat(saved(reading).resources()).containsEntry("c", 4L);
    } finally {
      for (Closeable each : open) {
        each.close();
      }
    }
  }

  @Test
  void dcpFilesAreRefusedUntilTheirMetadataAndAllThatItNamesAreThere() throws IOException {
    byte[] metadata = "\u008c\f__0_0.distcp\u0094\u008c\f__1_0.distcp".getBytes(UTF_8);
    byte[] piece = new byte[1];
    assertRefused(draft -> draft.write("dcp/__0_0.distcp", piece), "no dcp/.metadata");
    assertRefused(
        draft -> draft.write("__0_0.distcp", piece).write(".metadata", metadata),
        "__1_0.distcp",
        "all_ranks");

    saved(
        draft ->
            draft
                .write("__0_0.distcp", piece)
                .write("__1_0.distcp", piece)
                .write(".metadata", metadata));
    assertThat(storage.list().get(0).resources()).hasSize(3);
  }

  @Test
  void whatARefusedSaveGoesOnWritingIsDebris() throws IOException {
    List<Path> paths = new ArrayList<>();
    assertRefused(draft -> paths.add(draft.path()), "no file");
    if (inPlace) {
      Files.writeString(Files.createDirectories(paths.get(0)).resolve("__0_0.distcp"), "late");
    }
    assertThat(storage.verifyAll()).hasSize(1);
    saved(draft -> draft.write("state", new byte[1]));
    assertThat(paths.get(0)).doesNotExist();
  }

  @Test
  void aModelThatWasConsolidatedFromOneRanksSlicesIsRefused() throws Exception {
    String name = "model-00001-of-00001.safetensors";
    byte[] piece = new byte[1];
    Run.Writer second = draft -> draft.write("sharded/shard-00002-" + name, piece);
    assertThatThrownBy(
            () ->
                together(
                    draft -> draft.write("sharded/shard-00001-" + name, piece).write(name, piece),
                    second))
        .hasMessageContaining("enable_consolidation");

    together(draft -> draft.write("sharded/shard-00001-" + name, piece), second);
    assertThat(Run.reader(storage, "both").list()).hasSize(1);
  }

  @Test
  void aChiefThatSavesOnlyItsShareIsRefused() throws Exception {
    byte[] piece = new byte[1];
    together(
        draft -> draft.write("rank0.pt", piece).write("notes", piece),
        draft -> draft.write("rank1.pt", piece));
    try (Run chief = rank("both", 0)) {
      chief.resume(found -> true);
      for (String share : List.of("rank0.pt", "shard-00001-model-00001-of-00001.safetensors")) {
        assertThatThrownBy(() -> chief.save(2, draft -> draft.write(share, piece)))
            .hasMessageContainingAll(share, "saveOnAllRanks");
      }
      chief.save(2, draft -> draft.write("whole.pt", piece).write("notes", piece));
      chief.save(3, draft -> draft.write("whole.pt", piece));
    }
    assertThat(Run.reader(storage, "both").list()).hasSize(3);
  }

  @Test
  void aHardLinkIsStoredAsACopy() throws IOException {
    Path last = Files.writeString(directory.resolve("last.ckpt"), "step 2");
    saved(draft -> Files.createLink(draft.path().resolve("state"), last));
    Files.writeString(last, "step 3");
    assertThat(run.resume(found -> new String(found.readAllBytes("state"), UTF_8)))
        .contains("step 2");
  }

  @Test
  void aRankWithoutAChiefIsToldThatNothingIsStored() throws Exception {
    Run alone = rank("alone", 1);
    alone.save(1, draft -> draft.write("state", new byte[1]));
    assertThatThrownBy(alone::close).hasMessageContainingAll("no chief", "Ranks.single()");

    try (Run early = rank("late", 1)) {
      assertThat(early.save(1, draft -> draft.write("state", new byte[1])).metadata()).isEmpty();
      rank("late", 0).close();
    }

    try (Run yesterday = rank("old", 0)) {
      yesterday.save(100, draft -> draft.write("state", new byte[1]));
    }
    Run today = rank("old", 1);
    today.save(101, draft -> draft.write("state", new byte[1]));
    assertThatThrownBy(today::close).hasMessageContaining("no chief");
    try (Run slow = rank("old", 1)) {
      slow.save(100, draft -> draft.write("state", new byte[1]));
    }
  }

  @Test
  void cairnsOwnLabelsAreReserved() throws IOException {
    assertRefused(
        draft -> draft.write("a", new byte[1]).label("cairn.partial", "true"),
        "'cairn.partial' is reserved");
    assertThat(saved(draft -> draft.write("a", new byte[1]).label("cairn", "x")).labels())
        .containsKey("cairn");
  }

  /** Returns a file with one number among zeros, behind a tensor that puts it out of line. */
  private static byte[] weights(String dtype, int width, long bits, int count, int at)
      throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(
                new Tensor("ids", "U8", List.of(3L), 0, 3),
                new Tensor("w", dtype, List.of((long) count), 3, (long) count * width)));
    byte[] file = Arrays.copyOf(header, header.length + 3 + count * width);
    Arrays.fill(file, header.length, header.length + 3, (byte) -1);
    byte[] number = ByteBuffer.allocate(8).order(LITTLE_ENDIAN).putLong(bits).array();
    System.arraycopy(number, 0, file, header.length + 3 + at * width, width);
    return file;
  }

  @ParameterizedTest
  @CsvSource({
    "F8_E4M3, 1, ff, 7e",
    "F8_E5M2, 1, 7d, fc",
    "F16, 2, 7c01, fc00",
    "BF16, 2, ffc0, 7f80",
    "F32, 4, 7f800001, ff800000",
    "F64, 8, fff8000000000000, 7ff0000000000000"
  })
  void aNanInTheWeightsMarksDivergenceAndAnInfinityDoesNot(
      String dtype, int width, String nan, String greatest) throws IOException {
    Random random = new Random(width);
    for (int at : new int[] {0, 5, 10}) {
      for (String number : List.of(nan, greatest)) {
        byte[] file = weights(dtype, width, Long.parseUnsignedLong(number, 16), 11, at);
        Run.Writer inPieces =
            draft -> {
              try (WritableByteChannel out = draft.newChannel(MODEL)) {
                for (int from = 0; from < file.length; ) {
                  from +=
                      out.write(
                          ByteBuffer.wrap(
                              file, from, Math.min(file.length - from, 1 + random.nextInt(11))));
                }
              }
            };
        Run.Writer whole = draft -> Files.write(draft.path().resolve(MODEL), file);
        assertThat(List.of(saved(inPieces), saved(whole)))
            .as("%s at %s", number, at)
            .allMatch(each -> each.diverged() == number.equals(nan));
      }
    }
  }

  @Test
  void aNanAcrossTheBoundaryOfTwoThreadsWorkIsFound() throws IOException {
    int count = 9 << 20;
    int start = weights("F32", 4, 0, count, 0).length - 4 * count;
    byte[] file = weights("F32", 4, 0x7fc00000, count, ((32 << 20) - start) / 4);
    assertThat(saved(draft -> Files.write(draft.path().resolve(MODEL), file)).diverged()).isTrue();
    assertThat(run.resume(Checkpoint::metadata).orElseThrow().step()).hasValue(1);
  }

  @Test
  void aNanOutsideTheModelMarksNothing() throws IOException {
    byte[] nan = weights("F32", 4, 0x7fc00000, 2, 1);
    byte[] scalar = SafetensorsHeader.encode(List.of(new Tensor("best", "F16", List.of(), 0, 2)));
    byte[] unset = ByteBuffer.allocate(scalar.length + 2).put(scalar).putShort((short) -1).array();

    assertThat(
            saved(draft -> draft.write(MODEL, unset).write("buffer.safetensors", nan)).diverged())
        .isFalse();
    assertThat(saved(draft -> draft.write("metrics.safetensors", nan)).diverged()).isFalse();
    assertThat(
            saved(draft -> draft.write(MODEL, new byte[] {9, 0, 0, 0, 0, 0, 0, 0, -1})).diverged())
        .isFalse();
    byte[] finite = weights("F32", 4, 0, 2, 1);
    for (String name : List.of("generator", "predictor", "best_metric_model")) {
      assertThat(
              saved(
                      draft ->
                          draft
                              .write(name + ".safetensors", nan)
                              .write("class_weights.safetensors", finite))
                  .diverged())
          .as(name)
          .isTrue();
    }
  }

  @Test
  void aRunThatHoldsNanOnPurposeIsNotMarked() throws IOException {
    byte[] nan = weights("F32", 4, 0x7fc00000, 2, 1);
    try (Run meant = Run.builder(storage, "meant").skipDiverged(false).build()) {
      assertThat(
              meant.save(1, draft -> draft.write(MODEL, nan)).metadata().orElseThrow().diverged())
          .isFalse();
    }
  }
}
