package dev.cairn.djl.internal.loop;

import ai.djl.engine.Engine;
import dev.cairn.djl.internal.engine.SharedGenerator;
import dev.cairn.djl.internal.save.SaveSettings;
import dev.cairn.djl.internal.state.ModelSetup;
import dev.cairn.djl.internal.state.TrackedArrays;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * What a checkpointer is built from. As with {@link SaveSettings}, nothing keeps a reference to it.
 */
public final class TrainingSettings {
  public final SaveSettings save = new SaveSettings();
  public final List<ModelSetup> models = new ArrayList<>();
  public final Map<String, TrackedArrays.Access> tracked = new LinkedHashMap<>();
  public @Nullable Long seed;
  public boolean prefetch;
  public boolean allowNewSplit;
  public int accumulation = 1;
  public @Nullable StopRule stopRule;
  public @Nullable StepMeasure measure;

  long seedOrDefault(Engine engine) {
    Integer engineSeed = SharedGenerator.takeDefaultSeed(engine);
    if (seed != null) {
      return seed;
    }
    return engineSeed != null ? engineSeed : ThreadLocalRandom.current().nextInt();
  }
}
