package dev.cairn.djl.internal.loop;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import dev.cairn.djl.internal.save.SaveSettings;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * What a checkpointer is built from. As with {@link SaveSettings}, nothing keeps a reference to it.
 */
public final class TrainingSettings {
  public final SaveSettings save = new SaveSettings();
  public final Map<String, NDArray> tracked = new LinkedHashMap<>();
  public @Nullable Long seed;
  public boolean prefetch;

  long seedOrDefault(Engine engine) {
    Integer engineSeed = engine.getSeed();
    if (seed != null) {
      return seed;
    }
    return engineSeed != null ? engineSeed : ThreadLocalRandom.current().nextInt();
  }
}
