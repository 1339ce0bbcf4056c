package dev.cairn.cli.internal;

import dev.cairn.Plan;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.config.StoreConfig;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "gc",
    description = {
      "Prints what stays and what goes, and why, and then removes what goes.",
      "The --keep options count within each run, and replace a configured policy. With no policy, only debris goes."
          + " Checkpoints that are pinned, have an alias or are being read always stay, and so do each run's newest and its highest step."
          + " Before a run loses one, the checkpoint that it would resume is verified."
    },
    footer =
        "  cairn gc ./checkpoints --keep-last 3 --keep-best 1 --metric val_acc --mode max --dry-run")
final class Gc extends Subcommand {
  /** With one, damage to the newest would leave nothing to resume. */
  private static final int WHOLE_BY_DEFAULT = 2;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(names = "--keep-last", paramLabel = "N", description = "Keep the N newest.")
  private @Nullable Integer keepLast;

  @Option(names = "--keep-best", paramLabel = "N", description = "Keep the N best by --metric.")
  private @Nullable Integer keepBest;

  @Option(names = "--keep-every", paramLabel = "N", description = "Keep one for every N steps.")
  private @Nullable Long keepEvery;

  @Option(
      names = "--slim",
      description =
          "Drop the optimizer's state from what stays, except in the --keep-last newest, which is then 2 by default. With no other policy, all checkpoints stay.")
  private boolean slim;

  @Option(
      names = "--metric",
      paramLabel = "M",
      description = "The metric for --keep-best, or for a configured policy.")
  private @Nullable String metric;

  @Option(
      names = "--mode",
      paramLabel = "min|max",
      description = "Which end of the metric is better.")
  private RetentionPolicy.@Nullable Mode mode;

  @Option(
      names = "--grace",
      paramLabel = "TIME",
      description = "How long debris must have been idle. Default: 1d.")
  private Duration grace = Duration.ofDays(1);

  @Option(names = "--dry-run", description = "Print the plan, and change nothing.")
  private boolean dryRun;

  @Option(names = "--run", paramLabel = "NAME", description = "Touch only this run.")
  private @Nullable String run;

  @Option(
      names = "--verify",
      description = "First read every checkpoint that would stay, and count only the whole ones.")
  private boolean verify;

  @Option(
      names = "--include-named",
      description =
          "Apply the policy also to ids that were chosen, and to imports that it cannot rank.")
  private boolean includeNamed;

  @Override
  public Integer call() throws IOException {
    Optional<RetentionPolicy> policy = policy();
    try (StorageManager storage = open(store)) {
      if (run != null) {
        requireRun(storage, run);
      }
      List<Plan> plans = new ArrayList<>();
      if (policy.isPresent()) {
        checkMetrics(storage, policy.get());
        plans.add(verify ? verifiedPlan(storage, policy.get()) : plan(storage, policy.get()));
      }
      plans.add(storage.planCleanUp(grace).only(this::covers));
      List<Plan.Item> items = plans.stream().flatMap(plan -> plan.items().stream()).toList();
      terminal().table(items.stream().map(Gc::row).toList());
      if (dryRun) {
        terminal()
            .note(
                "Dry run: "
                    + count(items, item -> !item.stays() && !item.slims())
                    + " would be removed"
                    + slimmed(count(items, Plan.Item::slims)));
        return 0;
      }
      Set<String> gone = new HashSet<>();
      for (Plan plan : plans) {
        gone.addAll(plan.apply());
      }
      long slimmed = count(items, item -> item.slims() && gone.contains(item.name()));
      String remark = policy.isPresent() ? "" : " With no policy, every checkpoint stays.";
      terminal().note("Removed " + (gone.size() - slimmed) + slimmed(slimmed) + remark);
    }
    return 0;
  }

  private static long count(List<Plan.Item> items, Predicate<Plan.Item> include) {
    return items.stream().filter(include).count();
  }

  private static String slimmed(long count) {
    return count == 0 ? "." : ", and " + count + " slimmed.";
  }

  /** A run that loses nothing is not read, so the policy keeps all of the other runs. */
  private Plan plan(StorageManager storage, RetentionPolicy policy) throws IOException {
    RetentionPolicy others =
        RetentionPolicy.of(
            (all, now) ->
                all.stream()
                    .map(StorageMetadata::storageId)
                    .filter(id -> !covers(id))
                    .collect(Collectors.toMap(id -> id, id -> "in another run")));
    return storage
        .plan((includeNamed ? policy.includingNamed() : policy).plus(others))
        .only(this::covers);
  }

  private boolean covers(String name) {
    return run == null
        || (!name.startsWith("_")
            && StorageMetadata.builder(name.split("/", 2)[0])
                .build()
                .run()
                .equals(Optional.of(run)));
  }

  /** Each damaged checkpoint makes room for an older one, which is read in its turn. */
  private Plan verifiedPlan(StorageManager storage, RetentionPolicy policy) throws IOException {
    Set<String> read = new HashSet<>();
    Set<String> damaged = new HashSet<>();
    RetentionPolicy substitutes =
        RetentionPolicy.of(
            (all, now) -> {
              List<StorageMetadata> whole =
                  all.stream().filter(each -> !damaged.contains(each.storageId())).toList();
              Map<String, String> kept = new HashMap<>(policy.keep(whole, now));

              policy.keep(all, now).keySet().forEach(kept::remove);
              damaged.forEach(id -> kept.put(id, "found damaged, and kept for inspection"));
              return kept;
            });

    while (true) {
      Plan plan = plan(storage, policy.plus(substitutes));
      int known = damaged.size();
      for (Plan.Item item : plan.items()) {
        String damage = item.stays() && read.add(item.name()) ? damageIn(storage, item.name()) : "";
        if (!damage.isEmpty()) {
          damaged.add(item.name());
          damage.lines().forEach(terminal()::note);
        }
        if (!damage.isEmpty() && !dryRun) {
          recordDamage(storage, item.name(), damage);
        }
      }
      if (damaged.size() == known) {
        return plan;
      }
    }
  }

  private static String damageIn(StorageManager storage, String id) throws IOException {
    try {
      return Verify.damageIn(storage, id);
    } catch (UnsupportedFormatException e) {
      // The plan keeps it, and does not count it.
      return "";
    }
  }

  private static List<String> row(Plan.Item item) {
    return List.of(
        item.stays() ? "keep" : item.slims() ? "slim" : "remove", item.name(), item.reason());
  }

  private Optional<RetentionPolicy> policy() throws IOException {
    if ((metric == null) != (mode == null) || (keepBest != null && metric == null)) {
      throw new IllegalArgumentException(
          "--keep-best needs --metric and --mode, and those two go together");
    }
    RetentionPolicy last =
        RetentionPolicy.last(Objects.requireNonNullElse(keepLast, slim ? WHOLE_BY_DEFAULT : 0));
    if ((keepLast == null || slim) && keepBest == null && keepEvery == null) {
      Optional<RetentionPolicy> configured = configuredPolicy();
      return slim
          ? Optional.of(
              last.perRun().plus(configured.orElseGet(RetentionPolicy::keepAll).withoutOptimizer()))
          : configured;
    }
    RetentionPolicy older =
        keepEvery == null ? RetentionPolicy.last(0) : RetentionPolicy.everySteps(keepEvery);
    if (keepBest != null && metric != null && mode != null) {
      older = RetentionPolicy.best(keepBest, metric, mode).plus(older);
      last = last.plus(unlessRankedBy(metric));
    } else if (metric != null) {
      throw new IllegalArgumentException("--metric needs --keep-best");
    }
    return Optional.of(last.plus(slim ? older.withoutOptimizer() : older).perRun());
  }

  private Optional<RetentionPolicy> configuredPolicy() throws IOException {
    Optional<StoreConfig> config = policyFile.ofPolicy(store);
    if (metric == null || mode == null) {
      return PolicyFile.retention(config);
    }
    return Optional.of(
        config
            .orElseThrow(() -> new IllegalArgumentException("--metric needs --keep-best"))
            .retention(metric, mode));
  }

  /** Another run may rank itself by another metric, and its best must not go. */
  private static RetentionPolicy unlessRankedBy(String metric) {
    String reason = "there is no " + metric + " to rank by";
    return RetentionPolicy.of(
        (all, now) ->
            all.stream().anyMatch(each -> each.metrics().containsKey(metric))
                ? Map.of()
                : all.stream()
                    .collect(Collectors.toMap(StorageMetadata::storageId, any -> reason)));
  }

  /** With a misspelt metric nothing is the best, and the best would be deleted. */
  private void checkMetrics(StorageManager storage, RetentionPolicy policy) throws IOException {
    List<StorageMetadata> all =
        policy.metrics().isEmpty()
            ? List.of()
            : run == null ? storage.list() : Run.reader(storage, run).list();
    Set<String> recorded = new TreeSet<>();
    all.forEach(checkpoint -> recorded.addAll(checkpoint.metrics().keySet()));
    if (!all.isEmpty() && !recorded.containsAll(policy.metrics())) {
      throw new IOException(
          "No checkpoint in %s has the metric %s, so nothing was removed. They have: %s"
              .formatted(storage, String.join(", ", policy.metrics()), recorded));
    }
  }
}
