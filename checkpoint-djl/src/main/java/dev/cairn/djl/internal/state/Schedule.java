package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.tracker.MultiFactorTracker;
import ai.djl.training.tracker.WarmUpTracker;
import java.util.function.IntConsumer;

/**
 * The state of a learning rate schedule. One of DJL's remembers the highest count that it has been
 * asked for, by any optimizer, and never goes back. The others have none.
 *
 * @param rewind makes it forget
 * @param catchUp shows it an optimizer's count
 */
record Schedule(Runnable rewind, IntConsumer catchUp) {
  static final Schedule NONE = new Schedule(() -> {}, count -> {});

  static Schedule of(Object tracker) {
    if (tracker instanceof WarmUpTracker warmUp) {
      Schedule main = of(readField(tracker, WarmUpTracker.class, "mainTracker"));
      return main.equals(NONE) ? NONE : new Schedule(main.rewind(), warmUp::getNewValue);
    } else if (tracker instanceof MultiFactorTracker drops) {
      Object value = readField(tracker, MultiFactorTracker.class, "baseValue");
      Object index = readField(tracker, MultiFactorTracker.class, "stepIndex");
      return new Schedule(
          () -> {
            writeField(tracker, MultiFactorTracker.class, "baseValue", value);
            writeField(tracker, MultiFactorTracker.class, "stepIndex", index);
          },
          drops::getNewValue);
    }
    return NONE;
  }
}
