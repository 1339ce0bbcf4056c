package dev.cairn.djl;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.util.PairList;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Several devices on one CPU. DJL's own trainer, parameter store and splitting of batches run as
 * they do with several GPUs, and each device has its own memory for every parameter.
 */
final class SimulatedDevices {
  private SimulatedDevices() {}

  /** DJL has one object for the CPU. These equal it, but its maps tell them apart by their hash. */
  @SuppressWarnings("UnnecessaryAsync") // The order of this very kind of map is wanted.
  static Device[] create(int count) throws ReflectiveOperationException {
    Constructor<Device> constructor = Device.class.getDeclaredConstructor(String.class, int.class);
    constructor.setAccessible(true);
    // The parameter store relies on its map having the devices in the order that it was given.
    Map<Device, Integer> devices = new ConcurrentHashMap<>();
    for (int id = 0; id < count; id++) {
      devices.put(constructor.newInstance(Device.Type.CPU, id), id);
    }
    return count == 1 ? new Device[] {Device.cpu()} : devices.keySet().toArray(Device[]::new);
  }

  /** A sequence that uses the parameters of the device that its part of a batch was sent to. */
  static final class Sequence extends SequentialBlock {
    private static ParameterStore routed(ParameterStore store, NDList data) {
      Device sentTo = data.head().getManager().getDevice();
      return new ParameterStore(store.getManager(), false) {
        @Override
        public NDArray getValue(Parameter parameter, Device device, boolean training) {
          return store.getValue(parameter, sentTo, training);
        }
      };
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList data, boolean training, PairList<String, Object> params) {
      return super.forwardInternal(routed(store, data), data, training, params);
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList data, NDList labels, PairList<String, Object> params) {
      return super.forwardInternal(routed(store, data), data, labels, params);
    }
  }

  static List<NDArray> copies(Trainer trainer, Parameter parameter)
      throws ReflectiveOperationException {
    Field field = Trainer.class.getDeclaredField("parameterStore");
    field.setAccessible(true);
    ParameterStore store = (ParameterStore) field.get(trainer);
    return Arrays.stream(trainer.getDevices())
        .map(device -> store.getValue(parameter, device, true))
        .toList();
  }

  /** A move from the CPU to the CPU shares the memory, so this makes the copies real. */
  static void separate(Trainer trainer) throws ReflectiveOperationException {
    for (Parameter parameter : trainer.getModel().getBlock().getParameters().values()) {
      for (NDArray copy : copies(trainer, parameter).subList(1, trainer.getDevices().length)) {
        copy.intern(parameter.getArray().stopGradient().duplicate());
        copy.setRequiresGradient(parameter.requiresGradient());
      }
    }
  }
}
