package dev.cairn.djl.internal.loop;

import ai.djl.nn.Parameter;
import dev.cairn.djl.internal.state.TrainingState;
import java.util.HashMap;
import java.util.Map;

/**
 * What the script has frozen or thawed between its calls. A {@code fit} that is called again after
 * a failure goes back to a checkpoint by itself, and the script has no turn to repeat those.
 */
final class FlagEdits {
  private record Edit(boolean trained, long step) {}

  private final TrainingState state;
  private final Map<Parameter, Boolean> handedOver = new HashMap<>();
  private final Map<Parameter, Edit> edits = new HashMap<>();

  FlagEdits(TrainingState state) {
    this.state = state;
  }

  /** Call this when the script gets its turn. */
  void handOver() {
    state.models.withTrainer().forEach(each -> handedOver.put(each, each.requiresGradient()));
  }

  /** Call this when the script's turn has ended. */
  void collect() {
    handedOver.forEach(
        (parameter, trained) -> {
          if (parameter.requiresGradient() != trained) {
            edits.put(parameter, new Edit(!trained, state.cursor.step));
          }
        });
  }

  /** Repeats those that came after the checkpoint which has just been loaded. */
  void repeat() {
    long step = state.cursor.step;
    edits.replaceAll(
        (parameter, edit) -> edit.step() > step ? new Edit(edit.trained(), step) : edit);
    edits.forEach(
        (parameter, edit) -> {
          if (edit.step() == step && parameter.requiresGradient() != edit.trained()) {
            parameter.freeze(!edit.trained());
          }
        });
  }

  /** After a resume that the script has called, it has its turn to make them again. */
  void forget() {
    edits.clear();
    handOver();
  }
}
