package dev.cairn.internal.save;

import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.task.Io;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * What a background save is made from: a copy that its caller has made, or live state that is
 * copied once there is room.
 */
public sealed interface SaveSource {
  /**
   * A copy. It is always admitted, because it may be the job's last.
   *
   * @param metrics its metrics, or null if only the writer knows them
   * @param rehearsal calls the writer to find them out, and stores nothing
   */
  record Copy(
      Io.Task<DraftFiles> writer,
      @Nullable Map<String, Double> metrics,
      Io.Call<Map<String, Double>> rehearsal)
      implements SaveSource {}

  /** Live state, which can be offered again if it is turned away. */
  record Live(
      Io.Task<DraftFiles> writer,
      Map<String, Double> metrics,
      Io.Mapping<Integer, Boolean> reserve,
      Io.Mapping<Integer, Io.Task<DraftFiles>> snapshot)
      implements SaveSource {}
}
