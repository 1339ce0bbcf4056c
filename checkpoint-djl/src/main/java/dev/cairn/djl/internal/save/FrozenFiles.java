package dev.cairn.djl.internal.save;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Draft;
import dev.cairn.djl.internal.engine.ByteSink;
import dev.cairn.djl.internal.engine.DjlReflection;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveShard;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.state.Capture;
import dev.cairn.tensors.ShardLayout;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Knows which files of frozen tensors the last commit holds, and finds those that are unchanged.
 */
final class FrozenFiles implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(FrozenFiles.class);

  private record Identity(ShardLayout.Shard file, String fingerprint) {}

  private record Stored(String checkpoint, boolean diverged) {}

  private final boolean enabled;
  private final NDManager manager;
  private final List<Plan> open = new ArrayList<>();
  private volatile Map<Identity, Stored> stored = Map.of();

  FrozenFiles(Engine engine, boolean enabled) {
    this.enabled = enabled;
    // Not below the trainer's manager, which may be closed while a save still reads its tensors.
    this.manager = engine.newBaseManager(Device.cpu());
  }

  /** Looks at a capture's frozen tensors. Training must stand still meanwhile. */
  Plan plan(Capture capture) throws IOException {
    Plan plan = new Plan();
    open.add(plan);
    Map<Identity, Stored> known = stored;
    for (LiveShard shard : capture.shards()) {
      List<NDArray> arrays = shard.tensors().stream().map(LiveTensor::array).toList();
      Identity identity =
          enabled && shard.isFrozen()
              ? new Identity(shard.file(), Fingerprint.of(arrays, manager, null))
              : null;
      if (identity != null) {
        plan.identities.put(shard.file().file(), identity);
      }
      if (identity != null && known.containsKey(identity)) {
        plan.unchanged.put(shard.file().file(), arrays.stream().map(plan::keepAlive).toList());
      } else {
        plan.changed.add(shard);
      }
    }
    return plan;
  }

  /** Lets go of the tensors of all plans but these. */
  void keepOnly(List<Plan> inUse) {
    open.stream().filter(plan -> !inUse.contains(plan)).forEach(plan -> plan.views.close());
    open.retainAll(inUse);
  }

  @Override
  public void close() {
    manager.close();
  }

  /** One save's view of its files. */
  final class Plan {
    /** The shards whose bytes the save must have. */
    final List<LiveShard> changed = new ArrayList<>();

    private final NDManager views = manager.newSubManager();
    private final Map<String, Identity> identities = new HashMap<>();
    private final Map<String, List<NDArray>> unchanged = new HashMap<>();

    /** The script may {@code set} an array meanwhile, which drops the memory that it had. */
    @SuppressWarnings("ModifiedButNotUsed")
    private final List<ByteBuffer> javaMemory = new ArrayList<>();

    private volatile boolean failed;
    private final Set<String> diverged = ConcurrentHashMap.newKeySet();

    private NDArray keepAlive(NDArray array) {
      NDArray view = array.stopGradient();
      view.attach(views);
      NDScope.unregister(view);
      Optional.ofNullable(DjlReflection.javaMemoryOf(array)).ifPresent(javaMemory::add);
      return view;
    }

    /** Returns false if the file has changed, or the store no longer has a whole copy of it. */
    boolean reuse(LiveShard shard, Draft draft) throws IOException {
      String name = shard.file().file();
      Identity identity = identities.get(name);
      Stored source = identity == null ? null : stored.get(identity);
      if (source == null || failed) {
        failed = false;
        return false;
      }
      try {
        draft.reuse(source.checkpoint(), name);
      } catch (CheckpointNotFoundException | CorruptCheckpointException | NoSuchFileException e) {
        log.warn("{} is written again: {}", name, e.getMessage());
        return false;
      } catch (IOException e) {
        // The store may fail at this file for ever, so every other try writes it.
        failed = true;
        throw e;
      }
      if (source.diverged()) {
        markDiverged(shard, draft);
      }
      return true;
    }

    void markDiverged(LiveShard shard, Draft draft) {
      diverged.add(shard.file().file());
      draft.markDiverged();
    }

    /**
     * Gives a shard's bytes. Those of an unchanged one are in no snapshot, so they come from its
     * tensors.
     */
    void copyTo(LiveShard shard, ByteSink sink, LiveLayout.Content others) throws IOException {
      String name = shard.file().file();
      List<NDArray> arrays = unchanged.get(name);
      if (arrays == null) {
        others.copyTo(shard, sink);
      } else if (!Fingerprint.of(arrays, views, sink)
          .equals(requireNonNull(identities.get(name)).fingerprint())) {
        throw new IOException(
            "The stored copy of %s cannot be reused, and its frozen tensors have changed since this save began. The next save writes them"
                .formatted(name));
      }
    }

    void committedAs(String checkpoint) {
      Map<Identity, Stored> files = new HashMap<>();
      identities.forEach(
          (name, identity) -> files.put(identity, new Stored(checkpoint, diverged.contains(name))));
      stored = files;
    }
  }
}
