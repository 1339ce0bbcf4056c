package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;

import ai.djl.engine.Engine;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * PyTorch's rewriting of TorchScript graphs, which is a setting of each thread.
 *
 * <p>PyTorch runs a module as it is written for the first few calls of a process, and then in a
 * rewritten form whose gradients round differently. A resumed job would take its first steps in the
 * one form, and its unbroken twin in the other.
 */
public final class GraphOptimizer {
  private static final Logger log = LoggerFactory.getLogger(GraphOptimizer.class);
  private static final String PROPERTY = "ai.djl.pytorch.graph_optimizer";

  private GraphOptimizer() {}

  /** It stays off, because the setting before cannot be read. DJL's property overrides it. */
  public static void switchOff(Engine engine) {
    callPyTorch(engine, "setGraphExecutorOptimize", false);
    if (Boolean.getBoolean(PROPERTY)) {
      log.warn("With {}=true, a TorchScript module may not resume bit for bit", PROPERTY);
    }
  }
}
