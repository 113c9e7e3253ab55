// What the charts share: scales, axes and shapes.
import {svg} from './dom.js';

export function linear(from, to, start, end) {
  return value => start + (value - from) / (to - from) * (end - start);
}

export function logarithmic(from, to, start, end) {
  const scale = linear(Math.log(from), Math.log(to), start, end);
  return value => scale(Math.log(value));
}

// The least round number that is not below the value, and whose half is round too.
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find(factor => factor * power >= value) * power;
}

// The box that is left inside a chart's labels, in pixels.
export function frameOf(chart, left) {
  const {width, height} = chart.getBoundingClientRect();
  return {left, right: Math.max(width - 4, left + 1), top: 6, bottom: height - 16};
}

export function yTick(frame, y, label) {
  return svg('g', {}, svg('path', {class: 'grid', d: `M${frame.left} ${Math.round(y) + 0.5}H${frame.right}`}),
      svg('text', {x: frame.left - 6, y: y + 4, 'text-anchor': 'end'}, label));
}

export function xTick(frame, x, label) {
  const anchor = x < frame.left + 10 ? 'start' : x > frame.right - 10 ? 'end' : 'middle';
  return svg('text', {x, y: frame.bottom + 14, 'text-anchor': anchor}, label);
}

// As a path's data. Hundreds of boxes in one path cost far less than as many elements.
export function box(x, y, width, height) {
  return `M${x.toFixed(2)} ${y.toFixed(2)}h${width.toFixed(2)}v${height.toFixed(2)}h${(-width).toFixed(2)}z`;
}
