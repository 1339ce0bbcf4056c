package dev.cairn.cli.internal.serve;

import dev.cairn.RetentionPolicy;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.Optional;
import java.util.stream.Stream;

/** Turns the arguments of a script's run into a retention policy. */
final class ScriptsPolicy {
  /** With one, damage to the newest would leave nothing to resume. */
  private static final int WHOLE_BY_DEFAULT = 2;

  private ScriptsPolicy() {}

  /** A configured policy applies only if the script has given none. */
  static RetentionPolicy of(Request request, Io.Call<Optional<RetentionPolicy>> configured)
      throws IOException {
    Optional<RetentionPolicy> last =
        request.optional("keep_last").map(any -> RetentionPolicy.last(request.count("keep_last")));
    Optional<RetentionPolicy> every =
        request
            .optional("keep_every")
            .map(any -> RetentionPolicy.everySteps(request.number("keep_every")));
    Optional<RetentionPolicy> best =
        request
            .optional("metric")
            .map(
                metric -> RetentionPolicy.best(request.count("keep_best"), metric, request.mode()));
    // With slim, keep_last says only how many stay whole.
    Optional<RetentionPolicy> given =
        Stream.of(last.filter(any -> !request.flag("slim")), every, best)
            .flatMap(Optional::stream)
            .reduce(RetentionPolicy::plus);
    RetentionPolicy policy =
        given.isPresent() ? given.get() : configured.call().orElseGet(() -> ofTrainer(request));
    // A trainer looks for its best checkpoints at the end, whatever else is kept.
    for (Request wanted : request.list("trainer_best")) {
      policy =
          policy.plus(
              RetentionPolicy.best(wanted.count("count"), wanted.text("metric"), wanted.mode()));
    }
    if (request.flag("slim")) {
      policy =
          last.orElseGet(() -> RetentionPolicy.last(WHOLE_BY_DEFAULT))
              .plus(policy.withoutOptimizer());
    }
    return request.optional("keep_awaiting").isPresent()
        ? policy.plus(
            RetentionPolicy.awaiting(request.text("metric"), request.count("keep_awaiting")))
        : policy;
  }

  private static RetentionPolicy ofTrainer(Request request) {
    return request.optional("trainer_last").isPresent()
        ? RetentionPolicy.last(request.count("trainer_last"))
        : RetentionPolicy.keepAll();
  }
}
